/* The C++ library allocates in a constructor, which the loader calls from code that no table describes.
 * build: c++ $FLAGS start_up.cpp -o start_up
 * run: ./start_up
 * allocations: all=2..9
 * cut_short_allocations: all=0
 */
#include <iostream>

int main() { std::cout << "ready\n"; }
