// What a script that includes any header may use. The headers' own macros win over these.

#define htons(x) bswap((uint16)(x))
#define ntohs(x) bswap((uint16)(x))
#define htonl(x) bswap((uint32)(x))
#define ntohl(x) bswap((uint32)(x))

// glibc's macros call these functions.
#define __bswap_16(x) bswap((uint16)(x))
#define __bswap_32(x) bswap((uint32)(x))
#define __bswap_64(x) bswap((uint64)(x))
#define __uint16_identity(x) ((uint16)(x))
#define __uint32_identity(x) ((uint32)(x))
#define __uint64_identity(x) ((uint64)(x))
#define __libc_current_sigrtmin() 34
#define __libc_current_sigrtmax() 64
#define gnu_dev_major(x) ((((uint64)(x) >> 8) & 0xfff) | (((uint64)(x) >> 32) & 0xfffff000))
#define gnu_dev_minor(x) (((uint64)(x) & 0xff) | (((uint64)(x) >> 12) & 0xffffff00))
#define _Pragma(text)
#define __builtin_offsetof(kind, field) offsetof(kind, field)
#define __builtin_constant_p(x) 0
#define __builtin_expect(x, expected) (x)

#define S_ISREG(mode) (((mode) & S_IFMT) == S_IFREG)
#define S_ISDIR(mode) (((mode) & S_IFMT) == S_IFDIR)
#define S_ISCHR(mode) (((mode) & S_IFMT) == S_IFCHR)
#define S_ISBLK(mode) (((mode) & S_IFMT) == S_IFBLK)
#define S_ISFIFO(mode) (((mode) & S_IFMT) == S_IFIFO)
#define S_ISLNK(mode) (((mode) & S_IFMT) == S_IFLNK)
#define S_ISSOCK(mode) (((mode) & S_IFMT) == S_IFSOCK)
#define WEXITSTATUS(status) (((status) >> 8) & 0xff)
#define WTERMSIG(status) ((status) & 0x7f)
#define WIFEXITED(status) (WTERMSIG(status) == 0)
#define WIFSIGNALED(status) (WTERMSIG(status) != 0 && WTERMSIG(status) != 0x7f)
