//! Settings on their way to a plugin, and the part that lists the plugin's own.

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Object, Span, table};
use crate::Plugin;
use crate::settings::{Assignment, Declaration, Settings};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawAssignment {
    name: Bytes,
    value: Bytes,
    origin: Bytes,
}

pub type RawSettings = Span<RawAssignment>;

pub fn lend<R>(settings: &Settings, call: impl FnOnce(RawSettings) -> R) -> R {
    let raw = settings.0.iter().map(|Assignment { name, value, origin }| RawAssignment {
        name: Bytes::of(name),
        value: Bytes::of(value),
        origin: Bytes::of(origin),
    });
    call(Span::new(&raw.collect::<Vec<_>>()))
}

/// # Safety
/// The [`lend`] that made `raw` has not returned.
pub unsafe fn receive(raw: RawSettings) -> Settings {
    // SAFETY: the caller's promise.
    unsafe {
        let copy = |raw: &RawAssignment| Assignment {
            name: raw.name.text(),
            value: raw.value.text(),
            origin: raw.origin.text(),
        };
        Settings(raw.get().iter().map(copy).collect())
    }
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawDeclaration {
    prefixes: Span<Bytes>,
    name: Bytes,
    default: Bytes,
    syntax: Bytes,
    help: Bytes,
}

table! {
    struct SettingsPart for &dyn Plugin {
        fn list(&plugin, each: Callback<RawDeclaration>) {
            for Declaration { prefixes, name, default, syntax, help } in &plugin.settings() {
                let prefixes: Vec<_> = prefixes.iter().map(|prefix| Bytes::of(prefix)).collect();
                let [name, default, syntax, help] = [name, default, syntax, help].map(|text| Bytes::of(text));
                each.call(RawDeclaration { prefixes: Span::new(&prefixes), name, default, syntax, help });
            }
        }
    }
}

impl SettingsPart {
    /// # Safety
    /// `plugin` and `self` come from one entry.
    pub unsafe fn declarations(&self, plugin: &Object) -> Vec<Declaration> {
        let mut declarations = Vec::new();
        // SAFETY: the texts are lent for the length of the callback.
        let mut each = |raw: RawDeclaration| unsafe {
            declarations.push(Declaration {
                prefixes: raw.prefixes.get().iter().map(|prefix| prefix.text()).collect(),
                name: raw.name.text(),
                default: raw.default.text(),
                syntax: raw.syntax.text(),
                help: raw.help.text(),
            });
        };
        // SAFETY: the caller's promise.
        unsafe { (self.list)(plugin, Callback::new(&mut each)) };
        declarations
    }
}
