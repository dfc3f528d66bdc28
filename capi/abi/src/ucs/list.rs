//! Lists whose links lie in their items.

/// A link of a circular list. The list's head is a link in no item.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_list_link {
    pub prev: *mut ucs_list_link,
    pub next: *mut ucs_list_link,
}

pub type ucs_list_link_t = ucs_list_link;
