//! Has the C++ compiler hold the CUDA plugin's declarations against NVIDIA's `cuda.h`.

// The declarations call `ucx_gpu::functions!`, which here describes the functions instead of loading them.
extern crate self as ucx_gpu;

#[expect(dead_code, reason = "the constants are read from the text, so that none is missed")]
#[path = "../../../plugins/cuda/src/sys.rs"]
mod sys;

use std::any::type_name;
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use real_gpu::Handle;
use testkit::{Run, scratch};
use ucx_system_tests::conda;

const DECLARATIONS: &str = include_str!("../../../plugins/cuda/src/sys.rs");
const PACKAGE: &str = "cuda-cudart-dev_linux-64=13.2";

/// The macro makes the header declare each symbol under its own name, so that a missing `_v2` shows.
const PRELUDE: &str = "
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cstddef>
#include <cstdio>
#include <tuple>
template <class... A> std::tuple<A...> arguments(CUresult (*)(A...));
#define ARITY(f) std::tuple_size_v<decltype(arguments(f))>
#define ARGUMENT(f, n) std::tuple_element_t<n, decltype(arguments(f))>
template <class P, size_t N> constexpr bool points_to = false;
template <class T, size_t N> constexpr bool points_to<T *, N> = sizeof(T) == N;
template <size_t N> constexpr bool points_to<void *, N> = true;
template <size_t N> constexpr bool points_to<const void *, N> = true;
";

trait Argument: Sized {
    /// The size of what it points to, if it is a typed pointer.
    fn pointee() -> Option<usize> {
        None
    }
}

impl Argument for i32 {}
impl Argument for u32 {}
impl Argument for u64 {}
impl Argument for usize {}
impl Argument for sys::IpcHandle {}

impl<T> Argument for *const T {
    fn pointee() -> Option<usize> {
        (type_name::<T>() != type_name::<std::ffi::c_void>()).then_some(size_of::<T>())
    }
}

impl<T> Argument for *mut T {
    fn pointee() -> Option<usize> {
        <*const T>::pointee()
    }
}

fn argument<A: Argument>() -> (usize, Option<usize>) {
    (size_of::<A>(), A::pointee())
}

fn function(name: &str, arguments: &[(usize, Option<usize>)]) -> Vec<String> {
    let mut facts = vec![format!("ARITY({name}) == {}", arguments.len())];
    for (number, (size, pointee)) in arguments.iter().enumerate() {
        facts.push(format!("sizeof(ARGUMENT({name}, {number})) == {size}"));
        facts.extend(pointee.map(|size| format!("points_to<ARGUMENT({name}, {number}), {size}>")));
    }
    facts
}

macro_rules! functions {
    (pub struct $table:ident -> $code:ty { $($need:ident { $($name:ident($($argument:ty),*);)* })* }) => {
        pub fn functions() -> Vec<String> {
            let code = vec![format!("sizeof(CUresult) == {}", size_of::<$code>())];
            [code, $($(crate::function(stringify!($name), &[$(crate::argument::<$argument>()),*]),)*)*].concat()
        }
    };
}
use functions;

/// Each is the header's without its prefix.
fn constants() -> Vec<String> {
    let constant = |line: &str| {
        let (name, rest) = line.strip_prefix("pub const ")?.split_once(": ").unwrap();
        let (kind, value) = rest.trim_end_matches(';').split_once(" = ").unwrap();
        Some(format!("(size_t){}_{name} == {value}", if kind == "Code" { "CUDA" } else { "CU" }))
    };
    DECLARATIONS.lines().filter_map(constant).collect()
}

macro_rules! structures {
    ($($ours:ident = $theirs:ident { $($($field:ident).+: $member:expr),* })*) => {
        vec![$(
            format!("sizeof({}) == {}", stringify!($theirs), size_of::<sys::$ours>()),
            $(format!(
                "offsetof({}, {}) == {}", stringify!($theirs), stringify!($member), offset_of!(sys::$ours, $($field).+)
            ),)*
        )*]
    };
}

/// The facts that are false. They are checked at run time, since a stream's handle is no constant expression.
fn falsehoods(facts: &[String]) -> String {
    let checks: String = facts.iter().map(|fact| format!("if (!({fact})) puts({fact:?});\n")).collect();
    let folder = scratch();
    let (source, program) = (folder.path().join("facts.cc"), folder.path().join("facts"));
    fs::write(&source, format!("{PRELUDE} int main() {{\n{checks}}}")).unwrap();
    let headers = conda(PACKAGE).join("targets/x86_64-linux/include");
    Command::new("c++").args(["-std=c++17", "-I"]).arg(headers).arg(source).arg("-o").arg(&program).succeed();
    Command::new(program).succeed()
}

#[test]
fn every_declaration_agrees_with_the_header() {
    let structures = structures! {
        IpcHandle = CUipcMemHandle {}
        Copy2d = CUDA_MEMCPY2D {
            from.x: srcXInBytes, from.y: srcY, from.memory_type: srcMemoryType, from.host: srcHost,
            from.device: srcDevice, from.array: srcArray, from.pitch: srcPitch,
            to.x: dstXInBytes, to.y: dstY, to.memory_type: dstMemoryType, to.host: dstHost,
            to.device: dstDevice, to.array: dstArray, to.pitch: dstPitch,
            width: WidthInBytes, height: Height
        }
        CopyAttributes = CUmemcpyAttributes { source_order: srcAccessOrder, location_hints: srcLocHint, flags: flags }
        ChunkProperties = CUmemAllocationProp {
            kind: r#type, handle_types: requestedHandleTypes, place.kind: location.r#type, place.id: location.id,
            windows_data: win32HandleMetaData, flags: allocFlags
        }
        Access = CUmemAccessDesc { place: location, flags: flags }
    };
    let structures = structures.iter().map(|fact| fact.replace("r#", "")).collect();
    let facts = [constants(), structures, sys::functions()];
    assert!(facts.iter().all(|kind| kind.len() > 25));
    assert_eq!(falsehoods(&facts.concat()), "");
}

#[test]
fn a_function_of_the_wrong_version_is_caught() {
    let arguments = [argument::<*mut u64>(), argument::<usize>()];
    let facts = ["cuMemAlloc_v2", "cuMemAlloc"].map(|name| function(name, &arguments)).concat();
    assert_eq!(
        falsehoods(&facts),
        "points_to<ARGUMENT(cuMemAlloc, 0), 8>\nsizeof(ARGUMENT(cuMemAlloc, 1)) == 8\n"
    );
}
