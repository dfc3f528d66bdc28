//! A value in the caller's memory, handled through the functions of its type.

use std::ffi::{CStr, CString, c_char, c_void};

use ucx_abi::*;

/// The most that a value may take to spell.
const LONGEST: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Value {
    parser: ucs_config_parser_t,
    place: *mut c_void,
}

/// What `write` puts into a buffer that is large enough.
fn written(write: impl Fn(*mut c_char, usize)) -> String {
    let mut room = vec![0u8; 1024];
    loop {
        // Some writers leave out the NUL of a full buffer, or count on one more byte.
        write(room.as_mut_ptr().cast(), room.len() - 2);
        let text = CStr::from_bytes_until_nul(&room).unwrap_or_default();
        if text.count_bytes() < room.len() / 2 || room.len() >= LONGEST {
            return text.to_string_lossy().into();
        }
        room = vec![0; room.len() * 4];
    }
}

impl Value {
    /// # Safety
    /// `place` has room for a value of this type for as long as the result is used, and holds one whenever
    /// it is spelled, copied or released.
    pub unsafe fn new(parser: ucs_config_parser_t, place: *const c_void) -> Self {
        Self { parser, place: place.cast_mut() }
    }

    /// Fills a place that holds nothing, and returns whether the text is valid.
    pub fn read(self, spelled: &[u8]) -> bool {
        let (Some(read), Ok(spelled)) = (self.parser.read, CString::new(spelled)) else { return false };
        // SAFETY: the promise made to `new`, as in the methods below.
        unsafe { read(spelled.as_ptr(), self.place, self.parser.arg) != 0 }
    }

    pub fn spell(self) -> String {
        let Some(write) = self.parser.write else { return String::new() };
        // SAFETY: see `read`.
        written(|room, size| _ = unsafe { write(room, size, self.place, self.parser.arg) })
    }

    pub fn syntax(self) -> String {
        let Some(help) = self.parser.help else { return String::new() };
        // SAFETY: see `read`.
        written(|room, size| unsafe { help(room, size, self.parser.arg) })
    }

    pub fn release(self) {
        if let Some(release) = self.parser.release {
            // SAFETY: see `read`.
            unsafe { release(self.place, self.parser.arg) };
        }
    }

    /// Changes the value, which stays as it was if the text is not valid.
    pub fn replace(self, spelled: &[u8]) -> bool {
        // Its size is not known and it may point into itself, so only its text can be kept aside.
        let before = self.spell();
        self.release();
        self.read(spelled) || {
            self.read(before.as_bytes());
            false
        }
    }

    /// Fills `copies`, which hold nothing, from values of the same types. After a failure they hold nothing.
    pub fn copy_all(values: &[Self], copies: &[Self]) -> Status {
        for (done, (value, copy)) in values.iter().zip(copies).enumerate() {
            // SAFETY: see `read`.
            let clone =
                value.parser.clone.map(|clone| unsafe { clone(value.place, copy.place, value.parser.arg) });
            let status = clone.unwrap_or(Status::UNSUPPORTED);
            if status != Status::OK {
                copies[..done].iter().for_each(|copy| copy.release());
                return status;
            }
        }
        Status::OK
    }
}
