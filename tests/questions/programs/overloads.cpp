// Each function is called a number of times that tells it from its namesakes.
#include <cstdlib>
#include <string>
#include <vector>

namespace { int tally(int n) { return n + 1; } }

int scale(int n) { return 2 * n; }
int scale(const char *text) { return text[0]; }
int scale(const std::vector<size_t> &list, unsigned) { return list.size(); }
std::string greeting(const std::string &name) { return name; }
template <class T> T larger(T one, T other) { return one < other ? other : one; }
void *take(size_t size) { return malloc(size); }
void *take(size_t size, int count) { return malloc(size * count); }

namespace geo {
struct Shape {
    int area() { return 1; }
    int area() const { return 2; }
    int side(int) const { return 3; }
    int operator*(const Shape &) const { return 4; }
    int operator+(const Shape &) const { return 5; }
    int operator()(int) { return 6; }
};
}

#define TIMES(count, call) for (int i = 0; i < count; i++) call

int main() {
    geo::Shape shape;
    auto triple = [](int n) { return 3 * n; };
    TIMES(1, scale(1));
    TIMES(2, scale("k"));
    TIMES(4, scale({}, 0));
    TIMES(3, tally(0));
    TIMES(5, greeting("you"));
    TIMES(6, larger(1, 2));
    TIMES(7, larger<const char *>("a", "b"));
    TIMES(8, shape.area());
    TIMES(9, static_cast<const geo::Shape &>(shape).area());
    TIMES(10, shape.side(0));
    TIMES(11, shape * shape);
    TIMES(12, shape + shape);
    TIMES(14, shape(0));
    TIMES(15, triple(2));
    free(take(10));
    free(take(10, 2));
}
