// Brings in much inlined code from the standard library, for addresses to be looked up in.
#include <iostream>
#include <map>
#include <regex>
#include <string>

int main(int argc, char **argv) {
    std::map<std::string, int> counts;
    const std::regex word(argc > 1 ? argv[1] : "\\w+");
    for (std::string line; std::getline(std::cin, line);)
        for (std::sregex_iterator found(line.begin(), line.end(), word), end; found != end; ++found) counts[found->str()]++;
    for (const auto &[text, count] : counts) std::cout << count << ' ' << text << '\n';
}
