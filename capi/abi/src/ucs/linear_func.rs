//! Costs that grow with a size or a count.

/// The function `c + m * x`.
#[repr(C)]
pub struct ucs_linear_func_t {
    pub c: f64,
    pub m: f64,
}
