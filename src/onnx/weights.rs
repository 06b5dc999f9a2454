//! A model's weights as an object file. LLVM would make several copies of them on the way.

use anyhow::Result;
use hopt_graph::plan::Weight;
use hopt_passes::machine::{CACHE_LINE, Isa, Vectors};
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use xxhash_rust::xxh3::Xxh3;

use crate::system::process::return_free_memory;

/// After each so many bytes, the memory of the weights that are written is given back.
const RETURNED_BYTES: usize = 32 << 20;

/// The object file, and the symbol at the start of its weights. That is made of their contents, so
/// the libraries of two models can be linked together.
pub fn object_file(weights: Vec<Weight>, bytes: usize, isa: Isa) -> Result<(Vec<u8>, String)> {
    const PREFIX: &str = "hopt.weights.";
    // The symbol is known only once all is written, so it first has zeros for its digits.
    let blank = format!("{PREFIX}{:032x}", 0);
    let (is_arm, mut file) = (isa.vectors == Vectors::Neon, Vec::new());
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    writer.reserve_file_header();
    // On x86 they go after all other sections, which the code then reaches however large they are.
    let name = writer.add_section_name(if is_arm { b".rodata" } else { b".lrodata" });
    let stack_note = writer.add_section_name(b".note.GNU-stack");
    let [section, _] = [(); 2].map(|()| writer.reserve_section_index());
    let start = writer.reserve(bytes, CACHE_LINE as usize);
    let symbol = writer.add_string(blank.as_bytes());
    writer.reserve_symbol_index(Some(section));
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab();
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    let e_machine = if is_arm { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    writer.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_REL,
        e_machine,
        e_entry: 0,
        e_flags: 0,
    })?;
    let mut hasher = Xxh3::new();
    for weight in weights {
        writer.pad_until(start + weight.offset as usize);
        hasher.update(&weight.offset.to_le_bytes());
        let data = weight.into_data();
        hasher.update(&data.bytes);
        let before = writer.len();
        writer.write(&data.bytes);
        if before / RETURNED_BYTES != writer.len() / RETURNED_BYTES {
            return_free_memory();
        }
    }
    return_free_memory();
    writer.pad_until(start + bytes);
    writer.write_null_symbol();
    writer.write_symbol(&Sym {
        name: Some(symbol),
        section: Some(section),
        st_info: elf::STB_WEAK << 4 | elf::STT_OBJECT,
        st_other: elf::STV_HIDDEN,
        st_shndx: 0,
        st_value: 0,
        st_size: bytes as u64,
    });
    let name_offset = writer.len() + 1 + PREFIX.len();
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    // The linker puts a section with this flag past the code and the small data.
    const LARGE_SECTION: u32 = 0x1000_0000;
    let flags = elf::SHF_ALLOC | if is_arm { 0 } else { LARGE_SECTION };
    for (name, sh_flags, size) in [(name, flags.into(), bytes), (stack_note, 0, 0)] {
        writer.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type: elf::SHT_PROGBITS,
            sh_flags,
            sh_addr: 0,
            sh_offset: start as u64,
            sh_size: size as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: CACHE_LINE as u64,
            sh_entsize: 0,
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();

    let digits = format!("{:032x}", hasher.digest128());
    file[name_offset..][..digits.len()].copy_from_slice(digits.as_bytes());
    Ok((file, format!("{PREFIX}{digits}")))
}
