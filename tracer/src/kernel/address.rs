//! Arithmetic on addresses in the kernel.

/// An object's id in a census is its address, for as long as the census stays in this process.
pub use tracer_model::ObjectId as Address;

pub trait Pointer: Sized {
    /// The member at `offset` of the structure here.
    fn member(self, offset: u32) -> Self;

    /// The structure whose member at `offset` is here.
    fn container(self, offset: u32) -> Self;

    /// Whether a structure could be here: not null, list poison, an error number or a small integer.
    #[expect(clippy::wrong_self_convention, reason = "an address is `Copy`")]
    fn is_plausible(self) -> bool;
}

impl Pointer for Address {
    fn member(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    fn container(self, offset: u32) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }

    fn is_plausible(self) -> bool {
        // The last 4095 are errors: <https://github.com/torvalds/linux/blob/v6.12/include/linux/err.h>.
        self.0 >> 56 == 0xff && self.0 < u64::MAX - 4095 && self.0.is_multiple_of(8)
    }
}
