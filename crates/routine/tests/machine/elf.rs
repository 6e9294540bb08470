//! Wraps encoded instructions in the smallest object that the loader takes.

/// `code` becomes a routine. Each offset in `data_references` is a wide load of the address of a `.bss` section.
pub fn object(code: &[u8], data_size: u64, data_references: &[usize]) -> Vec<u8> {
    let names = b"\0uprobe\0.bss\0.symtab\0.rel\0.strtab\0";
    let symbol = |info: u8, section: u16, size: u64| {
        [&1u32.to_le_bytes()[..], &[info, 0], &section.to_le_bytes(), &[0; 8], &size.to_le_bytes()].concat()
    };
    let symbols = [vec![0; 24], symbol(0x12, 1, code.len() as u64), symbol(0x11, 2, data_size)].concat();
    let relocations: Vec<u8> =
        data_references.iter().flat_map(|&at| [at as u64, 2 << 32 | 1]).flat_map(u64::to_le_bytes).collect();
    // The name, type, flags, link, info, entry size and contents of each section.
    let sections: [([u32; 6], &[u8]); 6] = [
        ([0; 6], &[]),
        ([1, 1, 6, 0, 0, 0], code),
        ([8, 8, 3, 0, 0, 0], &vec![0; data_size as usize]),
        ([13, 2, 0, 5, 1, 24], &symbols),
        ([21, 9, 0, 3, 1, 16], &relocations),
        ([26, 3, 0, 0, 0, 0], names),
    ];
    let (mut contents, mut headers) = (Vec::new(), Vec::new());
    for ([name, kind, flags, link, info, entry_size], bytes) in sections {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        headers.extend([
            pair(name, kind),
            flags.into(),
            0,
            64 + contents.len() as u64,
            bytes.len() as u64,
            pair(link, info),
            8,
            entry_size.into(),
        ]);
        contents.extend(bytes);
        contents.resize(contents.len().next_multiple_of(8), 0);
    }
    let (identity, relocatable_bpf) = (u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 1 | 247 << 16 | 1 << 32);
    let header =
        [identity, 0, relocatable_bpf, 0, 0, 64 + contents.len() as u64, 64 << 32, 64 << 16 | 6 << 32 | 5 << 48];
    header
        .into_iter()
        .flat_map(u64::to_le_bytes)
        .chain(contents)
        .chain(headers.into_iter().flat_map(u64::to_le_bytes))
        .collect()
}
