// Spends its time in an inlined function of a goroutine, and allocates enough to have the collector run.
package main

import "time"

var kept [][]byte

func step(sum, index int) int {
	return sum*31 + index/7 // the hot line
}

//go:noinline
func crunch(done chan int) {
	sum := 0
	for index := 0; index < 200_000_000; index++ {
		sum = step(sum, index)
	}
	done <- sum
}

func main() {
	done := make(chan int)
	go crunch(done)
	for round := 0; round < 20_000; round++ {
		kept = append(kept[:len(kept)%100], make([]byte, 10_000))
	}
	<-done
	time.Sleep(50 * time.Millisecond)
}
