//! Tells the libraries that every program has from the user's code.

/// The C and C++ runtime libraries, by the start of their names up to the version.
const RUNTIME_LIBRARIES: [&str; 25] = [
    "ld",
    "libc",
    "libm",
    "libmvec",
    "libdl",
    "libpthread",
    "librt",
    "libutil",
    "libanl",
    "libresolv",
    "libnss_files",
    "libnss_dns",
    "libnss_compat",
    "libc_malloc_debug",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libunwind",
    "libatomic",
    "libasan",
    "liblsan",
    "libtsan",
    "libubsan",
    "libclang_rt",
];

/// For a file's name or its soname.
pub fn is_runtime_library(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    // Before glibc 2.34, a file's name has the version of its release.
    let stem = stem.strip_suffix("-2").unwrap_or(stem);
    RUNTIME_LIBRARIES.contains(&stem) || stem.starts_with("ld-linux") || stem.starts_with("ld-musl-")
}
