//! A table and those within it, as one list of settings.

use std::env;
use std::ffi::{CStr, CString, OsString, c_char, c_void};
use std::sync::LazyLock;

use ucx_abi::*;
use ucx_core::config::Config;
use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{Result, fail};

use super::value::Value;
use crate::ffi::text;

/// Deeper tables can only be ones that hold themselves.
const DEEPEST: usize = 32;

pub struct Setting {
    /// Those of the tables that it is in, outermost first, which is also strongest first.
    prefixes: Vec<String>,
    name: String,
    pub help: String,
    /// `None` for another name of a setting.
    default: Option<CString>,
    pub value: Value,
    /// Stands for an inner table, after its settings. Only its default has a use.
    is_table: bool,
}

impl Setting {
    pub fn names(&self, library: &str) -> Vec<String> {
        self.prefixes.iter().map(|prefix| format!("{library}{prefix}{}", self.name)).collect()
    }

    pub fn is_alias(&self) -> bool {
        self.default.is_none()
    }

    /// Whether a copy or a release of the whole table takes this value.
    fn is_owned(&self) -> bool {
        !self.is_table && !self.is_alias()
    }

    /// The strongest of its names that the environment or a `ucx.conf` has, with the value.
    pub fn variable(&self, library: &str) -> Option<(String, OsString)> {
        // Whoever makes a context hears of a broken file.
        static FILES: LazyLock<Settings> = LazyLock::new(|| Config::written().unwrap_or_default());
        let in_file = |name: &str| FILES.find(&[""], name).filter(|line| !line.origin.starts_with('$'));
        let value = |name: &str| env::var_os(name).or_else(|| Some(in_file(name)?.value.clone().into()));
        self.names(library).into_iter().find_map(|name| value(&name).map(|value| (name, value)))
    }

    fn refuse(&self, name: &str, spelled: &[u8]) -> Result<()> {
        fail!(
            INVALID_PARAM,
            "{name} is {:?}, but must be: {}",
            String::from_utf8_lossy(spelled),
            self.value.syntax()
        )
    }

    pub fn set(&self, name: &str, spelled: &[u8]) -> Result<()> {
        if self.value.replace(spelled) { Ok(()) } else { self.refuse(name, spelled) }
    }
}

pub struct Table(Vec<Setting>);

impl Table {
    /// # Safety
    /// `fields` is null or a table, `prefix` is null or a string, and `values` is the table's struct. That holds
    /// values, unless [`fill_defaults`](Self::fill_defaults) or a copy comes first.
    pub unsafe fn new(
        fields: *const ucs_config_field_t,
        values: *const c_void,
        prefix: *const c_char,
    ) -> Self {
        let mut table = Self(Vec::new());
        // SAFETY: the caller's promise.
        unsafe { table.add(fields, values, &Vec::from_iter(text(prefix).map(String::from)), 0) };
        table
    }

    unsafe fn add(
        &mut self,
        fields: *const ucs_config_field_t,
        values: *const c_void,
        prefixes: &[String],
        depth: usize,
    ) {
        // SAFETY: the promise made to `new`; an inner table's `arg` is its fields.
        unsafe {
            let rows = (0..)
                .map_while(|row| fields.wrapping_add(row).as_ref().filter(|field| !field.name.is_null()));
            // A retired setting has no place.
            for field in rows.filter(|field| field.offset != usize::MAX) {
                let (place, is_table) =
                    (values.wrapping_byte_add(field.offset), field.parser.write.is_none());
                let name: String = text(field.name).unwrap_or_default().into();
                if is_table && depth < DEEPEST {
                    let new = Some(name.clone()).filter(|name| !prefixes.contains(name));
                    self.add(field.parser.arg.cast(), place, &[prefixes, new.as_slice()].concat(), depth + 1);
                }
                self.0.push(Setting {
                    prefixes: if prefixes.is_empty() { vec![String::new()] } else { prefixes.into() },
                    name,
                    help: text(field.doc).unwrap_or_default().into(),
                    default: field.dfl_value.as_ref().map(|first| CStr::from_ptr(first).into()),
                    value: Value::new(field.parser, place),
                    is_table,
                });
            }
        }
    }

    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter().filter(|setting| !setting.is_table)
    }

    fn owned(settings: &[Setting]) -> Vec<Value> {
        settings.iter().filter(|setting| setting.is_owned()).map(|setting| setting.value).collect()
    }

    /// After an error the struct holds nothing.
    pub fn fill_defaults(&self) -> Result<()> {
        for (done, setting) in self.0.iter().enumerate() {
            if let Some(default) = setting.default.as_deref().map(CStr::to_bytes)
                && !setting.value.read(default)
            {
                Self::owned(&self.0[..done]).into_iter().for_each(Value::release);
                return setting.refuse(&format!("the default of {}", setting.name), default);
            }
        }
        Ok(())
    }

    /// Sets each setting with a name that fits the glob, and returns whether there was one.
    pub fn set(&self, glob: &[u8], spelled: &[u8]) -> Result<bool> {
        let Ok(glob) = CString::new(glob) else { return Ok(false) };
        // SAFETY: both are strings.
        let matches = |name: CString| unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) == 0 };
        let fits = |name: &String| CString::new(name.as_str()).is_ok_and(matches);
        let mut found = false;
        for setting in self.settings() {
            if let Some(name) = setting.names("").into_iter().find(fits) {
                setting.set(&name, spelled)?;
                found = true;
            }
        }
        Ok(found)
    }

    pub fn copy_to(&self, other: &Self) -> Status {
        Value::copy_all(&Self::owned(&self.0), &Self::owned(&other.0))
    }

    pub fn release(&self) {
        Self::owned(&self.0).into_iter().for_each(Value::release);
    }
}
