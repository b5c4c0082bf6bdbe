//! What the first bytes of a disk image say about it.

const CONTAINERS: [(&[u8], &str); 3] = [(b"QFI\xfb", "qcow2"), (b"KDMV", "vmdk"), (b"vhdxfile", "vhdx")];
/// An MBR's signature, which a GPT disk has too, and a GPT header.
const PARTITION_TABLES: [(usize, &[u8]); 2] = [(510, b"\x55\xaa"), (512, b"EFI PART")];
/// The live ISO has a partition table too, and installs nothing.
const ISO: (usize, &[u8]) = (0x8001, b"CD001");
const QCOW2_SIZE_AT: usize = 24;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shape {
    /// Glance's name for it. `None` if the bytes show no bootable disk.
    pub format: Option<&'static str>,
    /// In bytes, where the header gives it.
    pub virtual_size: Option<u64>,
}

impl Shape {
    pub fn of(head: &[u8]) -> Self {
        let has = |(at, magic): (usize, &[u8])| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        let container = CONTAINERS.into_iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, format)| format);
        let is_raw = PARTITION_TABLES.into_iter().any(has) && !has(ISO);
        let size = head.get(QCOW2_SIZE_AT..).and_then(<[u8]>::first_chunk::<8>).filter(|_| container == Some("qcow2"));
        Self { format: container.or(is_raw.then_some("raw")), virtual_size: size.copied().map(u64::from_be_bytes) }
    }
}

/// A proxy's login page comes with status 200.
pub fn is_web_page(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    [&b"<!doctype html"[..], b"<html"]
        .iter()
        .any(|tag| head.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag)))
}
