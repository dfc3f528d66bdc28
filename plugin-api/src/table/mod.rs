//! How a [`Plugin`] crosses from its library into the core, whichever compilers built the two.
//!
//! The library carries a [`Note`], which the loader reads before it runs any of its code, and exports one
//! [`Entry`]. The entry lists parts: `repr(C)` tables of functions, each with a number and a description of
//! its layout. The core uses the parts that it knows, after `abi_stable` has compared their layouts with its own.
//! A table never changes: a new capability is a new part, so a plugin and a core of any two releases with one major
//! version work together, with the parts that both have.

mod accelerator;
mod card;
mod connection;
mod copy_list;
mod device;
mod ffi;
mod in_place;
mod publish;
mod settings;
mod short_send;
mod side_channel;
mod single_copy;
mod sink;
#[cfg(test)]
mod tests;
mod transport;

use std::ffi::{CStr, c_void};
use std::ptr;

use abi_stable::abi_stability::abi_checking::{CheckingGlobals, check_layout_compatibility_with_globals};
use abi_stable::library::AbiHeader;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::type_layout::TypeLayout;
use abi_stable::{StableAbi, package_version_strings};
use accelerator::{AcceleratorPart, CpuCopyPart};
use card::{CardPart, GpuPlacePart, ScoutPart};
use connection::{ConnectionsPart, RequestsPart};
use copy_list::CopyListPart;
use device::DevicesPart;
use ffi::{Object, Span};
use in_place::InPlacePart;
use publish::PublishPart;
use settings::SettingsPart;
use short_send::ShortSendPart;
use side_channel::SideChannelPart;
use single_copy::SingleCopyPart;
use transport::Extras;

use crate::log::Level;
use crate::settings::{Declaration, Settings};
use crate::{
    Accelerator, ConnectionManager, CpuCopy, Device, Plugin, Result, SideChannel, SingleCopy, Snapshot, fail,
    log,
};

/// The version of [`Entry`] itself. Nothing else checks its layout, so raise this when that changes.
pub const ABI_VERSION: u32 = 3;

/// The name under which [`export_plugin!`](crate::export_plugin) exports the [`Entry`].
pub const ENTRY_SYMBOL: &CStr = c"ucx_plugin_entry";

/// An ELF note. It tells our plugins from the C implementation's, which have the same file names.
#[repr(C)]
pub struct Note {
    name_size: u32,
    value_size: u32,
    kind: u32,
    name: [u8; 8],
    abi_version: u32,
}

impl Note {
    pub const NAME: [u8; 8] = *b"ucx.abi\0";
    pub const CURRENT: Self =
        Self { name_size: 8, value_size: 4, kind: 1, name: Self::NAME, abi_version: ABI_VERSION };
}

trait PartTable: StableAbi + 'static {
    const NUMBER: u32;
    const NAME: &str;
}

#[repr(C)]
struct Part {
    number: u32,
    layout: &'static TypeLayout,
    table: *const c_void,
}

macro_rules! parts {
    ($($number:literal: $table:ident, $name:literal;)*) => {
        $(impl PartTable for $table {
            const NUMBER: u32 = $number;
            const NAME: &str = $name;
        })*

        const PARTS: &[Part] =
            &[$(Part { number: $number, layout: $table::LAYOUT, table: ptr::from_ref(&$table::LOCAL).cast() }),*];
    };
}

parts! {
    1: SettingsPart, "settings";
    2: DevicesPart, "devices";
    3: SingleCopyPart, "single copies";
    4: ConnectionsPart, "connections";
    5: SideChannelPart, "side channels";
    6: PublishPart, "publishing";
    7: AcceleratorPart, "accelerators";
    8: CpuCopyPart, "copies by the processor";
    9: RequestsPart, "connection requests";
    10: ShortSendPart, "short sends";
    11: InPlacePart, "writes in place";
    12: CopyListPart, "lists of copies";
    13: CardPart, "cards";
    14: ScoutPart, "scouts";
    15: GpuPlacePart, "places of GPUs";
}

const RELEASE: VersionStrings = package_version_strings!();

#[repr(C)]
pub struct Entry {
    /// The version of `abi_stable`, which says how the release and the layouts are to be read.
    header: AbiHeader,
    release: VersionStrings,
    install_log: unsafe extern "C" fn(Level, log::Sink),
    plugin: Object,
    parts: Span<Part>,
}

// SAFETY: it points only to constants, and to a `Plugin`, which is `Sync`.
unsafe impl Sync for Entry {}

impl Entry {
    pub const fn new(plugin: &'static &'static dyn Plugin) -> Self {
        unsafe extern "C" fn install_log(threshold: Level, sink: log::Sink) {
            log::install(threshold, sink);
        }
        Self {
            header: AbiHeader::VALUE,
            release: RELEASE,
            install_log,
            plugin: Object::lend(plugin),
            parts: Span::new(PARTS),
        }
    }

    /// The core's side of the handshake. The plugin logs to `sink` from now on.
    pub fn link(&'static self, threshold: Level, sink: log::Sink) -> Result<Linked> {
        if !self.header.is_valid() {
            fail!(UNSUPPORTED, "it was built with another version of abi_stable; rebuild or upgrade it");
        }
        let (release, major) = (self.release, env!("CARGO_PKG_VERSION_MAJOR"));
        if !matches!((RELEASE.parsed(), release.parsed()), (Ok(ours), Ok(its)) if ours.is_loosely_compatible(its))
        {
            fail!(UNSUPPORTED, "it was built for ucx {release}, not for {major}.x; rebuild or upgrade it");
        }
        // SAFETY: `new` put the function there.
        unsafe { (self.install_log)(threshold, sink) };
        Ok(Linked(self))
    }
}

/// A plugin in another library.
pub struct Linked(&'static Entry);

impl Linked {
    /// The version of ucx that the plugin was built for.
    pub fn release(&self) -> String {
        self.0.release.to_string()
    }

    fn part<T: PartTable>(&self) -> Result<Option<&'static T>> {
        // SAFETY: the parts are constants of the library.
        let Some(part) = unsafe { self.0.parts.get() }.iter().find(|part| part.number == T::NUMBER) else {
            return Ok(None);
        };
        // The checker's own globals are never freed, and libucp can be unloaded.
        if let Err(differences) =
            check_layout_compatibility_with_globals(T::LAYOUT, part.layout, &CheckingGlobals::new())
        {
            log!(Debug, "{differences}");
            fail!(
                UNSUPPORTED,
                "it was built for ucx {}, whose table for {} differs from this {RELEASE}'s; rebuild or upgrade it",
                self.release(),
                T::NAME
            );
        }
        // SAFETY: the table is a constant of the library, and has `T`'s layout.
        Ok(Some(unsafe { &*part.table.cast() }))
    }
}

impl Plugin for Linked {
    fn settings(&self) -> Vec<Declaration> {
        let part = self.part::<SettingsPart>().ok().flatten();
        // SAFETY: the part and the object come from one entry.
        part.map_or_else(Vec::new, |part| unsafe { part.declarations(&self.0.plugin) })
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        let Some(part) = self.part::<DevicesPart>()? else { return Ok(Vec::new()) };
        let extras = Extras { short_send: self.part()?, in_place: self.part()?, scout: self.part()? };
        // SAFETY: the parts and the object come from one entry.
        unsafe { part.devices(&self.0.plugin, (self.part()?, extras), settings) }
    }

    fn single_copy(&self, settings: &Settings) -> Result<Option<Box<dyn SingleCopy>>> {
        let Some(part) = self.part::<SingleCopyPart>()? else { return Ok(None) };
        // SAFETY: the part and the object come from one entry.
        unsafe { part.single_copy(&self.0.plugin, self.part()?, settings) }
    }

    fn accelerator(&self, settings: &Settings) -> Result<Option<Box<dyn Accelerator>>> {
        let Some(part) = self.part::<AcceleratorPart>()? else { return Ok(None) };
        // SAFETY: the parts and the object come from one entry.
        unsafe { part.accelerator(&self.0.plugin, self.part()?, settings) }
    }

    fn cpu_copy(&self, settings: &Settings) -> Result<Option<Box<dyn CpuCopy>>> {
        let Some(part) = self.part::<CpuCopyPart>()? else { return Ok(None) };
        // SAFETY: the part and the object come from one entry.
        unsafe { part.cpu_copy(&self.0.plugin, settings) }
    }

    fn connection_manager(&self, settings: &Settings) -> Result<Option<Box<dyn ConnectionManager>>> {
        let Some(part) = self.part::<ConnectionsPart>()? else { return Ok(None) };
        // SAFETY: the part and the object come from one entry.
        unsafe { part.manager(&self.0.plugin, self.part()?, settings) }
    }

    fn publish(&self, snapshot: Snapshot) -> Result<bool> {
        let Some(part) = self.part::<PublishPart>()? else { return Ok(false) };
        // SAFETY: the part and the object come from one entry.
        unsafe { part.publish(&self.0.plugin, snapshot) }
    }

    fn side_channel(&self, device: &str, server: Option<&str>) -> Result<Option<Box<dyn SideChannel>>> {
        let Some(part) = self.part::<SideChannelPart>()? else { return Ok(None) };
        // SAFETY: the part and the object come from one entry.
        unsafe { part.channel(&self.0.plugin, device, server) }
    }
}

/// Makes a `cdylib` a plugin. The argument is a constant expression whose type implements [`Plugin`].
///
/// ```
/// struct Idle;
/// impl ucx_plugin_api::Plugin for Idle {}
/// ucx_plugin_api::export_plugin!(Idle);
/// ```
#[macro_export]
macro_rules! export_plugin {
    ($plugin:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".note.ucx.abi")]
            static NOTE: $crate::table::Note = $crate::table::Note::CURRENT;

            static PLUGIN: &dyn $crate::Plugin = &$plugin;

            #[unsafe(export_name = "ucx_plugin_entry")]
            static ENTRY: $crate::table::Entry = $crate::table::Entry::new(&PLUGIN);
        };
    };
}
