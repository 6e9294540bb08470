// Values that C++ passes otherwise than C would.
#include <cstdio>
#include <string>
#include <string_view>

#define APART __attribute__((noinline))

namespace geo {
struct Empty {};
struct Plain { int x; };
struct Owner {
    int id;
    APART explicit Owner(int id) : id(id) {}
    ~Owner() { std::printf("%d\n", id); }
};
struct Derived : Plain { int y; };
enum class Unit : unsigned char { Metre, Mile = 200 };

APART int owned(Owner owner, int after) { return owner.id + after; }
APART Owner made(int id) { return Owner(id + 1); }
APART int referred(const Plain &plain, long &count, Empty, Unit unit) { return plain.x + count++ + int(unit); }
APART int derived(Derived both) { return both.x + both.y; }
APART std::string joined(const std::string &left, std::string right, std::string_view end) { return left + right + std::string(end); }
template <class... Rest> APART double summed(Rest... rest) { return (0 + ... + rest); }
}

int main(int argc, char **) {
    using namespace geo;
    long count = 4;
    int sum = owned(Owner(argc + 6), argc + 1) + made(argc).id;
    sum += referred({argc + 2}, count, {}, argc ? Unit::Mile : Unit::Metre) + derived({{argc}, argc + 1});
    sum += summed(argc, argc * 0.5);
    std::printf("%d %s\n", sum, joined("left, and too long to be kept inside", "right", std::string_view("end?", 2 + argc)).c_str());
}
