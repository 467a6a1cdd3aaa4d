// SPDX-License-Identifier: MIT
//! Turns the objects of `profiles/lock-types.toml` into the offsets by which
//! `probes/lock_identity.h` and the lock module recognise them in the running kernel.

use bytemuck::{Pod, Zeroable};
use libbpf_rs::btf::types::Array;
use libbpf_rs::btf::{Btf, BtfKind, BtfType};
use locktune_core::c_constants::LT_MAX_SHAPE_LOADS;
use locktune_core::catalogue::types::{self, Field, Instance, Object};
use locktune_core::lock::Kind;

use super::btf::{self, member, structure};
use crate::machine::Sysroot;
use crate::machine::kernel::cpu_flags;

const MAX_SHAPES: usize = 32;
const PATH_STEPS: usize = 4;
const _: () = assert!(PATH_STEPS <= LT_MAX_SHAPE_LOADS as usize);

/// The probe's `struct field_path`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct FieldPath {
    steps: i32,
    offsets: [i32; PATH_STEPS],
    last: i32,
    sign_bit: u32,
}

/// The probe's `struct shape`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawShape {
    is_used: u32,
    sleeps: u32,
    proof: [FieldPath; 2],
    label: FieldPath,
    label_form: u32,
}

/// One lock of one type, as this kernel lays it out.
pub struct Shape {
    pub name: &'static str,
    pub kind: Kind,
    pub instance: Option<&'static Instance>,
    raw: RawShape,
}

/// Two paths that lead from a lock to the same address only inside an object of its type. Each is
/// the offsets to load from, and then one more to add.
pub type Proof = [Vec<i32>; 2];

impl Shape {
    pub fn proof(&self) -> Proof {
        self.raw.proof.map(|path| [&path.offsets[..path.steps as usize], &[path.last]].concat())
    }
}

/// Follows `fields` from an object of the type `owner` that lies at `start` from the lock. Returns
/// the path, and the type at its end.
fn walk<'a>(
    btf: &'a Btf,
    owner: &str,
    start: i32,
    fields: &str,
) -> Option<(FieldPath, BtfType<'a>)> {
    let mut at = *structure(btf, owner)?;
    let mut path = FieldPath { last: start, ..FieldPath::default() };
    for field in fields.split_terminator('.') {
        let (offset, found) = member(btf, at, field)?;
        (path.last, at) = (path.last + offset, found);
        if let Ok(array) = Array::try_from(at) {
            at = btf.type_by_id::<BtfType>(array.ty())?.skip_mods_and_typedefs();
        }
        if at.kind() == BtfKind::Ptr {
            *path.offsets.get_mut(path.steps as usize)? = path.last;
            (path.steps, path.last) = (path.steps + 1, 0);
            at = at.next_type()?.skip_mods_and_typedefs();
        }
    }
    Some((path, at))
}

/// Returns the path to an instance's label, and the probe's number for the label's form.
fn label(btf: &Btf, object: &Object, start: i32) -> Option<(FieldPath, u32)> {
    let path_to = |fields| walk(btf, &object.type_name, start, fields);
    Some(match object.instance.as_ref()? {
        Instance::Number { number, .. } => {
            let (path, found) = path_to(number)?;
            let is_short = libbpf_rs::btf::types::Int::try_from(found).ok()?.bits == 16;
            (path, if is_short { 1 } else { 2 })
        }
        Instance::Text { text, .. } => (path_to(text)?.0, 3),
        Instance::File { dentry, link } => {
            let offset = link.iter().find_map(|link| Some(walk(btf, "dentry", 0, link)?.0.last));
            let (path, offset) = (path_to(dentry)?.0, offset.or(link.is_empty().then_some(0))?);
            (FieldPath { last: path.last - offset, ..path }, 4)
        }
    })
}

fn shape(btf: &Btf, object: &'static Object, lock: &'static Field, sign_bit: u32) -> Option<Shape> {
    let (place, lock_type) = walk(btf, &object.type_name, 0, &lock.field)?;
    let [left, right] =
        object.proof.each_ref().map(|it| walk(btf, &object.type_name, -place.last, it));
    let (label, label_form) = label(btf, object, -place.last).unwrap_or_default();
    let kind = match lock_type.name().and_then(|name| name.to_str()) {
        Some("mutex") => Kind::Mutex,
        Some("rw_semaphore") => Kind::Rwsem,
        Some("spinlock" | "raw_spinlock") => Kind::Spinlock,
        _ => Kind::Rwlock,
    };
    Some(Shape {
        name: &lock.name,
        kind,
        instance: object.instance.as_ref().filter(|_| label_form != 0),
        raw: RawShape {
            is_used: 1,
            sleeps: matches!(kind, Kind::Mutex | Kind::Rwsem).into(),
            proof: [left?.0, right?.0].map(|path| FieldPath { sign_bit, ..path }),
            label: FieldPath { sign_bit, ..label },
            label_form,
        },
    })
}

/// Returns the shapes that this kernel has. Without BTF there are none.
pub fn read(root: &Sysroot) -> Vec<Shape> {
    let Some(btf) = btf::read(root) else { return Vec::new() };
    // The kernel hides the CPU's flag unless it uses five levels of page tables.
    let has_la57 = cpu_flags(root).is_some_and(|flags| flags.iter().any(|flag| flag == "la57"));
    let sign_bit = if cfg!(target_arch = "x86_64") && !has_la57 { 47 } else { 56 };
    let locks = types::objects().iter().flat_map(|it| it.locks.iter().map(move |lock| (it, lock)));
    locks
        .filter_map(|(object, lock)| shape(&btf, object, lock, sign_bit))
        .take(MAX_SHAPES)
        .collect()
}

/// Returns the probe's `struct shape_table`.
pub(super) fn table(shapes: &[Shape]) -> [RawShape; MAX_SHAPES] {
    std::array::from_fn(|index| shapes.get(index).map(|shape| shape.raw).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_has_room_for_every_lock() {
        assert!(types::objects().iter().map(|it| it.locks.len()).sum::<usize>() <= MAX_SHAPES);
    }

    #[test]
    fn this_kernel_has_the_objects_that_every_kernel_has() {
        let shapes = read(&Sysroot::new("/"));
        if shapes.is_empty() {
            return locktune_fixtures::skip("the kernel has no BTF");
        }
        for (name, sleeps, has_label) in [
            ("inode.i_rwsem", 1, true),
            ("address_space.i_pages", 0, true),
            ("dentry.d_lock", 0, true),
            ("zone.lock", 0, true),
            ("eventpoll.mtx", 1, false),
            ("sock.sk_lock", 0, true),
            ("Qdisc.q.lock", 0, true),
        ] {
            let shape = shapes.iter().find(|shape| shape.name == name).expect(name);
            assert_eq!((shape.raw.sleeps, shape.instance.is_some()), (sleeps, has_label), "{name}");
        }
    }
}
