//! `#include`, and the types of system calls. The C compiler knows the right values.

use libtest_mimic::Trial;

use crate::probing::assert_holds;
use crate::support::Scratch;

/// Evaluates each expression in C and in a script. `launch` comes before `informer`.
fn assert_as_in_c(scratch: &Scratch, headers: &str, expressions: &[&str], launch: &str) {
    let includes: String = headers.split_whitespace().map(|header| format!("#include <{header}>\n")).collect();
    let print = |expression: &&str| format!("printf(\"%s = %ld\\n\", \"{expression}\", (long)({expression}));\n");
    let body: String = expressions.iter().map(print).collect();
    scratch.write("c.c", format!("#include <stddef.h>\n#include <stdio.h>\n{includes}int main(void) {{ {body} }}"));
    scratch.write("script.bt", format!("{includes}begin {{ {body} }}"));
    let expected = scratch.succeed("cc -D_GNU_SOURCE -Iinclude c.c -o c && ./c");
    let line =
        format!("informer=$(command -v informer); {launch} $informer probe -q --no-warnings -I include script.bt");
    let printed = scratch.succeed(&line);
    expected.lines().zip(printed.lines().chain([""])).for_each(|(expected, printed)| assert_eq!(printed, expected));
}

#[rustfmt::skip]
const USUAL: [&str; 24] = [
    "ENOTSOCK", "EPROTO", "EWOULDBLOCK", "AF_UNSPEC", "AF_NETLINK", "SOCK_DGRAM | SOCK_CLOEXEC", "O_DIRECTORY", "O_TMPFILE",
    "AT_FDCWD", "SEEK_END", "SIGUSR2", "SA_RESETHAND", "MAP_ANONYMOUS", "PROT_EXEC", "S_IFMT", "S_ISDIR(040755)", "IPPROTO_TCP",
    "ntohs(0x1234)", "htonl(1)", "EPOLLET", "CLONE_THREAD", "FUTEX_WAIT_PRIVATE", "WEXITSTATUS(0x300)", "WIFSIGNALED(9)",
];
const USUAL_HEADERS: &str = "errno.h fcntl.h signal.h sched.h sys/mman.h sys/stat.h sys/socket.h sys/epoll.h sys/wait.h netinet/in.h linux/futex.h";

fn the_usual_constants(scratch: &Scratch) {
    assert_as_in_c(scratch, USUAL_HEADERS, &USUAL, "");
    assert_as_in_c(scratch, USUAL_HEADERS, &USUAL, "PATH=/absent");
}

fn constants_and_macros(scratch: &Scratch) {
    let headers = "limits.h stdint.h signal.h netdb.h unistd.h endian.h sys/ioctl.h sys/mman.h sys/sysmacros.h sys/param.h \
                   netinet/in.h netinet/tcp.h linux/fs.h linux/if_ether.h linux/bpf.h linux/version.h linux/audit.h";
    #[rustfmt::skip]
    let expressions = [
        "INT_MIN", "UINT_MAX", "LONG_MAX", "SIZE_MAX", "UINT64_C(5) << 40", "INT32_MAX", "SIGRTMIN + 1", "SIG_IGN", "MAP_FAILED",
        "EAI_AGAIN", "_SC_PAGESIZE", "TIOCGWINSZ", "BLKGETSIZE64", "FS_IOC_GETFLAGS", "_IOC_NR(FS_IOC_GETFLAGS)", "INADDR_NONE",
        "INADDR_LOOPBACK", "TCP_ESTABLISHED", "ETH_P_IP", "BPF_MAP_TYPE_RINGBUF", "KERNEL_VERSION(6, 1, 300)", "be32toh(7)",
        "major(0x10302)", "minor(0x10302)", "MAX(3, 4)", "AUDIT_UID_UNSET", "BPF_F_CTXLEN_MASK", "BYTE_ORDER == LITTLE_ENDIAN",
    ];
    assert_as_in_c(scratch, headers, &expressions, "");
}

fn macros_have_the_types_of_c(scratch: &Scratch) {
    std::fs::create_dir_all(scratch.path("include")).unwrap();
    let header = "#define MASK 0xf0U\n#define REST (~MASK)\n#define TOP (1 << 31)\n#define BIT(n) (1U << (n))\n\
                  #define WRAPS (0xffffffff + 2)\n#define GROWS (4294967295 + 2)\n#define LONG(n) n##UL\n\
                  #define WIDE (~LONG(1) >> 60)\n#define BELOW (0U - 5)\n#define HALF(x) ((x) >> 1)\n#define THIRD (-7 / 3U)\n\
                  #define PADDING (-sizeof(int) >> 32)\n#define NOT(x) (~(x))\n#define SHIFTED(x) ((x) << 28)\n\
                  #define LESS (-1 < 1U)\n#define SAME (-1 == 0xffffffff)\n#define CHOSEN (1 ? -1 : 1U)\n\
                  #define HALVED ((0 ? 1U : -1) / 2)\n#define RAISED ((0 ? 1L : 1) << 31)\n\
                  #define UNSET ((unsigned)-1 == -1)\n#define UNDER (-1 < (unsigned)1)\n#define MOST(a, b) ((a) > (b) ? (a) : (b))\n\
                  #define SPLIT ((1 ? -1 : (unsigned)1) / 2)\n#define LIFTED ((1 ? 1 : (long)1) << 31)\n\
                  enum { FLAG = 1 << 31, OTHERS = ~FLAG };\n";
    scratch.write("include/bits.h", header);
    #[rustfmt::skip]
    let expressions = [
        "REST", "TOP", "BIT(31)", "WRAPS", "GROWS", "WIDE", "BELOW", "HALF(-8)", "THIRD", "PADDING", "NOT(1U)", "NOT(1)",
        "NOT((unsigned char)1)", "SHIFTED(0x18)", "SHIFTED(0x18L)", "FLAG", "OTHERS", "LESS", "SAME", "CHOSEN", "HALVED", "RAISED",
        "UNSET", "UNDER", "MOST(-1, (unsigned)5)", "SPLIT", "LIFTED",
    ];
    ["", "PATH=/absent"].iter().for_each(|launch| assert_as_in_c(scratch, "bits.h", &expressions, launch));
    let script = "begin { $less = (int32)-8; $flags = (uint32)0x80000000; \
                  print((HALF($less), NOT($flags), SHIFTED($less), $flags == TOP, MASK << 32, BIT(31) * 4, MOST(BIT(40), 5))); }";
    let printed = scratch.execute(&["informer", "probe", "-q", "--include", "include/bits.h", "-e", script]);
    let expected = "(-4, 2147483647, -2147483648, true, 1030792151040, 8589934592, 1099511627776)";
    assert_eq!((printed.out.trim(), &*printed.err), (expected, ""));
}

/// Every struct and union that these headers define has the compiler's size.
fn layouts(scratch: &Scratch) {
    let headers = "dirent.h elf.h netdb.h pthread.h pwd.h signal.h termios.h time.h ucontext.h net/if.h netinet/ip.h \
                   netinet/tcp.h sys/epoll.h sys/resource.h sys/socket.h sys/stat.h sys/un.h linux/bpf.h linux/if_ether.h \
                   linux/io_uring.h linux/netlink.h linux/perf_event.h linux/rseq.h";
    scratch.write("all.c", headers.split_whitespace().map(|it| format!("#include <{it}>\n")).collect::<String>());
    let tags = scratch
        .succeed(r"cc -D_GNU_SOURCE -E -P all.c | tr -s '\n ' ' ' | grep -oE '(struct|union) \w+ \{' | tr -d '{'");
    let mut expressions: Vec<String> = tags.lines().map(|tag| format!("sizeof({})", tag.trim())).collect();
    assert!(expressions.len() > 150, "{tags}");
    #[rustfmt::skip]
    expressions.extend([
        "sizeof(pthread_mutex_t)", "sizeof(siginfo_t)", "sizeof(fd_set)", "sizeof(FILE)", "sizeof(Elf64_Sym)", "sizeof(dev_t)",
        "offsetof(struct stat, st_mtime)", "offsetof(struct epoll_event, data)", "offsetof(siginfo_t, si_addr)",
        "offsetof(pthread_mutex_t, __data.__owner)", "offsetof(union bpf_attr, log_buf)", "offsetof(struct iphdr, tos)",
    ].map(String::from));
    assert_as_in_c(
        scratch,
        &format!("{headers} stdio.h"),
        &expressions.iter().map(String::as_str).collect::<Vec<_>>(),
        "",
    );
}

fn headers_in_folders(scratch: &Scratch) {
    std::fs::create_dir_all(scratch.path("include/shop")).unwrap();
    scratch.write(
        "include/shop/limits.h",
        "#define SHELVES 3\n#define ROOM(kind, ...) (kind##_SIZE + MOST(__VA_ARGS__))\n",
    );
    scratch.write(
        "include/shop/shop.h",
        "#include \"limits.h\"\n#include <errno.h>\n#define BOX_SIZE 10\n#define MOST(a, b) ((a) > (b) ? (a) : (b))\n#define LARGER MOST\n\
         #if defined(SHELVES) && SHELVES * 2 > 5 && !defined ABSENT\nenum colour { RED = 1 << SHELVES, GREEN };\n#endif\n\
         typedef struct { char mark; long price[SHELVES]; void (*free)(void *); } item_t;\nstatic inline int f(void) { return 1; }\n\
         struct till { item_t last; short open; };\n",
    );
    let expressions = ["GREEN", "ROOM(BOX, 1, 2)", "LARGER(4, 5)", "sizeof(struct till)", "ENOENT"];
    assert_as_in_c(scratch, "shop/shop.h", &expressions, "");
    assert_as_in_c(scratch, "shop/shop.h", &expressions, "PATH=/absent");
    let line = "informer probe -q -I include --include shop/shop.h --include sys/ioctl.h -e 'begin { print((SHELVES, TCGETS)); }'";
    assert_eq!(scratch.succeed(line).trim(), "(3, 21505)");

    scratch.write("include/wire.h", "#pragma pack(push, 1)\nstruct tight { char a; int b; };\n#pragma pack(pop)\nstruct loose { char a; int b; };\n");
    for launch in ["", "PATH=/absent"] {
        assert_as_in_c(scratch, "wire.h", &["sizeof(struct tight)", "sizeof(struct loose)"], launch);
    }
}

fn headers_leave_the_language_alone(scratch: &Scratch) {
    let script = "#include <assert.h>\n#include <errno.h>\n#include <stdbool.h>\n#include <stddef.h>\n#include <arpa/inet.h>\n#define EPERM 77\n\
                  #ifdef ENOENT\nmacro ntohs(x) { 5 }\n#endif\nstruct pair { char a; in_port_t b; }\n\
                  begin { assert(true, \"no\"); let $port: uint16 = 1; print(((bool)2, offsetof(struct pair, b), ntohs(1), EPERM, htons($port))); }";
    let ran = scratch.execute(&["informer", "probe", "-q", "-e", script]);
    assert_eq!((ran.out.trim(), &*ran.err), ("(true, 2, 5, 77, 256)", ""));
}

fn defines_of_a_script(scratch: &Scratch) {
    let script = r##"#define COUNT $# /* # of words */
        #define SHOW(x) printf("#%s = %d\n", #x, x) // a comment
        #define SAY(format, ...) printf(format, ## __VA_ARGS__)
        #if defined __linux__ && (1 << 3) - 1 == 7 ? COUNTLESS + 1 : 0
        begin { SHOW(1+2); SAY("a\n"); SAY("%d %d\n", COUNT, 5); }
        #else
        #error not here
        #endif"##;
    assert_eq!(scratch.execute(&["informer", "probe", "-q", "-e", script, "word"]).out.trim(), "#1+2 = 3\na\n1 5");
}

fn absent_headers(scratch: &Scratch) {
    let run = |header: &str, value: &str| {
        scratch.execute(&["informer", "probe", "-q", "-e", &format!("#include {header}\nbegin {{ print({value}); }}")])
    };
    assert_eq!(run("<net/sock.h>", "AF_INET").out.trim(), "2");
    assert_eq!(run("<uapi/linux/if_ether.h>", "ETH_ALEN").out.trim(), "6");
    assert_holds(&run("<net/sock.h>", "SOCK_DEAD").err, "not on this machine: net/sock.h");
    assert_holds(&run("<shop/absent.h>", "1").err, "'shop/absent.h' file not found");
    assert_holds(&run("\"absent.h\"", "1").err, "'absent.h' file not found");
    assert_holds(&run("</dev/null>", "1").err, "not a plain file");
    assert_holds(&run("<bits/stat.h>", "1").err, "Never include");
}

const CALLER: &str = r#"#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_un absent = { AF_UNIX, "absent.sock" };
    struct stat about;
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&absent, sizeof absent);
    nanosleep(&(struct timespec){ 0, 1234 }, 0);
    struct iovec parts[] = { { "ab", 2 }, { "cde", 3 } };
    sendmsg(ends[0], &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0);
    ppoll((struct pollfd[]){ { ends[0], POLLIN }, { ends[1], POLLOUT } }, 2, 0, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ EPOLLIN, { .u64 = 99 } });
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = SIG_IGN }, 0);
    syscall(SYS_fstat, dup2(ends[0], 1000), &about);
    syscall(464, -1, "path", 0, "user.name", 0, 0);
}"#;

fn system_calls_have_the_kernels_types(scratch: &Scratch) {
    scratch.write("caller.c", CALLER);
    scratch.succeed("cc caller.c -o caller");
    let script = r#"
        t:syscalls:sys_enter_connect { print((args.uservaddr.sa_family, ((struct sockaddr_un *)args.uservaddr).sun_path)); @to = args.uservaddr; }
        t:syscalls:sys_enter_bind { @to = args.umyaddr; }
        t:syscalls:sys_enter_clock_nanosleep { print(*args.rqtp); }
        t:syscalls:sys_enter_sendmsg { print(str(args->msg->msg_iov[1].iov_base)); }
        t:syscalls:sys_enter_ppoll { print(args.ufds[1].events == POLLOUT); }
        t:syscalls:sys_enter_prlimit64 /args.new_rlim/ { print(*args.new_rlim); }
        t:syscalls:sys_enter_epoll_ctl { print(args.event.data); }
        t:syscalls:sys_enter_rt_sigaction /args.sig == SIGUSR1/ { print((uint64)args.act.sa_handler); }
        t:syscalls:sys_enter_newfstat /args.fd == 1000/ { @about = args.statbuf; }
        t:syscalls:sys_exit_newfstat /@about/ { print(((@about.st_mode & S_IFMT) == S_IFSOCK, ((struct stat *)@about).st_nlink)); }
        t:syscalls:sys_enter_getxattrat { print((str(args.name), syscall_name(args.__syscall_nr))); }
        end { clear(@to); clear(@about); }"#;
    let expected = "(1, absent.sock)\n{ .tv_sec = 0, .tv_nsec = 1234 }\ncde\ntrue\n{ .rlim_cur = 0, .rlim_max = 0 }\n99\n1\n(true, 1)\n(user.name, getxattrat)";
    for includes in ["", "#include <signal.h>\n#include <sys/stat.h>\n#include <sys/un.h>"] {
        assert_eq!(scratch.probe(&["-q", "-e", &format!("{includes}{script}")], &["./caller"]).out.trim(), expected);
    }
}

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_usual_constants,
        constants_and_macros,
        macros_have_the_types_of_c,
        layouts,
        headers_in_folders,
        headers_leave_the_language_alone,
        defines_of_a_script,
        absent_headers,
        system_calls_have_the_kernels_types
    ]
}
