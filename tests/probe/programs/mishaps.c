/* What goes wrong as a routine runs is told with its place, and counted.
 * compile: cc -g -Wall -Wextra -Werror mishaps.c -o mishaps
 * probe: uprobe:./mishaps:look { @ = sum(60 / arg1 + 7 % arg1); }
 * prints: @: 114
 * warns: stdin:1:33-42: WARNING: Divide or modulo by 0
 * warns: stdin:1:45-53: WARNING: Divide or modulo by 0
 * probe: uprobe:./mishaps:look { @n++; } end { @n = 5 / (@n - 4); }
 * prints: @n: 1
 * warns: stdin:1:44-56: WARNING: Divide or modulo by 0
 * probe: uprobe:./mishaps:look { @ = sum(args.box->slots[arg1]); }
 * prints: @: 7703
 * warns: stdin:1:33-54: WARNING: Array access out of bounds
 * warns: stdin:1:33-54: 2 times, array index out of bounds
 * probe: uprobe:./mishaps:look { $copy = *args.box; @ = sum($copy.slots[arg1 - 1]); }
 * prints: @: 3
 * warns: 2 times, array index out of bounds: the value is taken as 0
 * probe: uprobe:./mishaps:look /arg1 < 2/ { @ = sum(args.box->slots[arg1] * 2 / (arg1 + 1)); @mean = avg(arg1); @none[str(0)] = count(); }
 * prints: @: 4
 * prints: @mean: 0
 * prints: @none[]: 2
 * probe: uprobe:./mishaps:look { @ = sum(*(int32 *)arg1); }
 * prints: @: 0
 * warns: stdin:1:33-47: 4 times, the target's memory cannot be read there
 * probe: config = { max_strlen = 2 } uprobe:./mishaps:look /arg1 == 3/ { print(buf(arg0, arg1)); }
 * prints: \x01\x00
 * warns: WARNING: buf() is cut at max_strlen bytes
 */
struct box {
    int slots[2];
    int neighbours[2];
};

__attribute__((noipa)) void look(struct box *box, long index) { __asm__ volatile("" : : "r"(box), "r"(index)); }

int main(void) {
    struct box box = {{1, 2}, {7000, 700}};
    for (long index = 0; index < 4; index++) look(&box, index);
}
