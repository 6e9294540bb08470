// A service with a bounded cache, and sessions that it never ends. Build it with: c++ -O2 -g server.cpp -o server
#include <chrono>
#include <cstdlib>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <vector>

struct Session {
    std::vector<std::string> rows;
};

static std::map<long, Session> sessions;
static std::deque<std::string> page_cache;

static std::string parse_row(long request) { return std::string(300, 'a' + request % 26); }

static Session &add_session(long request) { return sessions[request / 8]; }

static void cache_page() {
    page_cache.emplace_back(4000, ' ');
    if (page_cache.size() > 20000) page_cache.pop_front();
}

static std::size_t render_reply() { return std::to_string(std::rand()).append(2000, '.').size(); }

static void handle(long request) {
    add_session(request).rows.push_back(parse_row(request));
    cache_page();
    render_reply();
}

// It ends after as many requests as its argument says.
int main(int count, char **words) {
    for (int page = 0; page < 20000; page++) cache_page();
    for (long request = 0; count < 2 || request < std::atol(words[1]); request++) {
        handle(request);
        if (request % 4 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::_Exit(0);
}
