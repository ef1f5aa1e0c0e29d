// SPDX-License-Identifier: GPL-2.0

//! Error numbers.

use crate::{
    alloc::AllocError,
    bindings,
    prelude::*, //
};
use core::{
    convert::Infallible,
    fmt,
    num::{
        NonZeroI32,
        TryFromIntError, //
    },
    ptr,
    str::Utf8Error, //
};

pub mod code {
    macro_rules! codes {
        ($($name:ident)+) => {$(
            pub const $name: super::Error = super::Error::known(crate::bindings::$name);
        )+};
    }

    codes! {
        EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBUSY ECONNABORTED ECONNREFUSED
        ECONNRESET EEXIST EFAULT EHOSTUNREACH EINVAL EIO EMSGSIZE ENETDOWN ENETUNREACH ENOBUFS
        ENODEV ENOENT ENOEXEC ENOMEM ENOSPC ENOTCONN EOPNOTSUPP EPERM EPROTO ETIMEDOUT
    }
}

const LOWEST: c_int = -(bindings::MAX_ERRNO as c_int);

/// # Invariants
///
/// The number is in `LOWEST..0`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(NonZeroI32);

pub type Result<T = (), E = Error> = core::result::Result<T, E>;

impl Error {
    const fn known(errno: u32) -> Self {
        Self(NonZeroI32::new(-(errno as c_int)).unwrap())
    }

    pub fn from_errno(errno: c_int) -> Self {
        match NonZeroI32::new(errno) {
            Some(number) if (LOWEST..0).contains(&errno) => Self(number),
            _ => EINVAL,
        }
    }

    pub fn to_errno(self) -> c_int {
        self.0.get()
    }

    pub fn to_ptr<T>(self) -> *mut T {
        ptr::without_provenance_mut(self.to_errno() as usize)
    }

    pub fn name(&self) -> Option<&'static CStr> {
        // SAFETY: `errname` takes any number, and gives null or a static C string.
        unsafe {
            let name = bindings::standin_errname(-self.to_errno());
            (!name.is_null()).then(|| CStr::from_char_ptr(name))
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Error({})", self.0)
    }
}

macro_rules! conversions {
    ($($from:ty => $code:ident,)+) => {$(
        impl From<$from> for Error {
            fn from(_: $from) -> Self {
                $code
            }
        }
    )+};
}

conversions! {
    AllocError => ENOMEM,
    TryFromIntError => EINVAL,
    Utf8Error => EINVAL,
    fmt::Error => EINVAL,
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

pub fn to_result(status: c_int) -> Result {
    match status {
        0.. => Ok(()),
        _ => Err(Error::from_errno(status)),
    }
}

pub fn from_err_ptr<T>(pointer: *mut T) -> Result<*mut T> {
    match pointer.addr() >= LOWEST as usize {
        true => Err(Error::from_errno(pointer.addr() as c_int)),
        false => Ok(pointer),
    }
}

pub fn from_result<T: From<i16>>(body: impl FnOnce() -> Result<T>) -> T {
    body().unwrap_or_else(|error| T::from(error.to_errno() as i16))
}
