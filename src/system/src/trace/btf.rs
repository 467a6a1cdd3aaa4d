// SPDX-License-Identifier: MIT
//! The layout of the running kernel's structures, from its BTF.

use libbpf_rs::btf::types::{Composite, MemberAttr, Struct};
use libbpf_rs::btf::{Btf, BtfType};

use crate::machine::Sysroot;

/// Returns the kernel's BTF, or `None` if it has none.
pub fn read(root: &Sysroot) -> Option<Btf<'static>> {
    super::silence_libbpf();
    Btf::from_path(root.path("sys/kernel/btf/vmlinux")).ok()
}

pub fn structure<'a>(btf: &'a Btf, name: &str) -> Option<Struct<'a>> {
    btf.type_by_kind::<Struct>().find(|found| found.name().is_some_and(|own| own == name))
}

/// Returns the name, offset and type of each member of `owner`, including those inside unnamed
/// unions and structs. Bit fields are left out.
pub fn members<'a>(btf: &'a Btf, owner: BtfType<'a>) -> Vec<(&'a str, i32, BtfType<'a>)> {
    let Ok(owner) = Composite::try_from(owner) else { return Vec::new() };
    let mut all = Vec::new();
    for found in (0..owner.len()).filter_map(|index| owner.get(index)) {
        let MemberAttr::Normal { offset } = found.attr else { continue };
        let Some(inner) = btf.type_by_id::<BtfType>(found.ty) else { continue };
        let (offset, inner) = (offset as i32 / 8, inner.skip_mods_and_typedefs());
        match found.name.and_then(|name| name.to_str()).filter(|name| !name.is_empty()) {
            Some(name) => all.push((name, offset, inner)),
            None => all.extend(
                members(btf, inner).into_iter().map(|(name, more, it)| (name, offset + more, it)),
            ),
        }
    }
    all
}

/// Returns the offset and the type of one of the [`members`].
pub fn member<'a>(btf: &'a Btf, owner: BtfType<'a>, name: &str) -> Option<(i32, BtfType<'a>)> {
    let (_, offset, found) = members(btf, owner).into_iter().find(|&(own, ..)| own == name)?;
    Some((offset, found))
}
