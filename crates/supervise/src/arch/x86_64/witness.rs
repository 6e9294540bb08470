//! The whole program of the signal witness. It copies from a signalfd (1) to a pipe (0) until that has no reader.

#[rustfmt::skip]
const CODE: [u8; 87] = [
    0x6a, 0x0f, 0x5f, 0x48, 0x8b, 0x74, 0x24, 0x08,         // PR_SET_NAME, argv[0]
    0xb8, 0x9d, 0x00, 0x00, 0x00, 0x0f, 0x05,               // prctl
    0x6a, 0x00,                                             // push a pollfd for the pipe's end
    0x48, 0xb8, 1, 0, 0, 0, 1, 0, 0, 0, 0x50,               // and one for signals
    0x48, 0x89, 0xe7, 0x6a, 0x02, 0x5e, 0x83, 0xca, 0xff,   // again: those two, without a timeout
    0x6a, 0x07, 0x58, 0x0f, 0x05,                           // poll
    0x80, 0x7c, 0x24, 0x0e, 0x00, 0x75, 0x1f,               // go to the exit if the pipe has an event
    0x6a, 0x01, 0x5f, 0x48, 0x8d, 0x74, 0x24, 0x80,         // from 1, into the red zone,
    0xba, 0x80, 0x00, 0x00, 0x00, 0x31, 0xc0, 0x0f, 0x05,   // read 128 bytes
    0x48, 0x85, 0xc0, 0x7e, 0xd5,                           // again if there were none
    0x31, 0xff, 0x6a, 0x01, 0x58, 0x0f, 0x05, 0xeb, 0xcc,   // write them to 0, and again
    0x31, 0xff, 0x6a, 0x3c, 0x58, 0x0f, 0x05,               // exit
];

/// An ELF file with one segment.
pub(super) fn program() -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    let (header, segment) = (size_of::<libc::Elf64_Ehdr>() as u16, size_of::<libc::Elf64_Phdr>() as u16);
    let code_at = u64::from(header + segment);
    let size = code_at + CODE.len() as u64;
    [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
        [libc::ET_EXEC, libc::EM_X86_64, 1, 0].map(u16::to_le_bytes).as_flattened(),
        [BASE + code_at, header.into(), 0].map(u64::to_le_bytes).as_flattened(),
        [0, 0, header, segment, 1, 0, 0, 0].map(u16::to_le_bytes).as_flattened(),
        [libc::PT_LOAD, libc::PF_R | libc::PF_X].map(u32::to_le_bytes).as_flattened(),
        [0, BASE, BASE, size, size, 4096].map(u64::to_le_bytes).as_flattened(),
        &CODE,
    ]
    .concat()
}
