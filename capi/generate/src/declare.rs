//! Rust items as C declarations.

use syn::{FnArg, GenericArgument, PathArguments, ReturnType, Signature, Type};

use crate::Result;
use crate::source::{Api, Item, Kind, Member, text};

const WIDTH: usize = 110;

/// A record with any other name is known by its tag alone, which lets it point to its own kind.
fn is_typedef(record: &str) -> bool {
    record.ends_with("_t")
}

/// The C spelling of a type that Rust names with one word.
fn named(api: &Api, name: &str) -> Result<String> {
    Ok(match name {
        "Status" => "ucs_status_t".into(),
        "c_void" | "c_char" | "c_short" | "c_int" | "c_long" => name[2..].into(),
        "c_uint" => "unsigned".into(),
        "c_uchar" | "c_ushort" | "c_ulong" => format!("unsigned {}", &name[3..]),
        "usize" => "size_t".into(),
        "isize" => "ssize_t".into(),
        "f32" => "float".into(),
        "f64" => "double".into(),
        "i8" | "i16" | "i32" | "i64" => format!("int{}_t", &name[1..]),
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &name[1..]),
        "FILE" | "socklen_t" | "size_t" | "ssize_t" | "va_list" | "pthread_t" | "ucs_string_buffer_t" => {
            name.into()
        }
        "sockaddr" | "sockaddr_storage" => format!("struct {name}"),
        _ => match api.find(name).map(|item| &item.kind) {
            Some(Kind::Opaque) => format!("struct {name}"),
            Some(Kind::Record { keyword, .. }) if !is_typedef(name) => format!("{keyword} {name}"),
            Some(Kind::Alias(_) | Kind::Record { .. }) => name.into(),
            // Only these have the same size in both languages.
            Some(Kind::Enum { typedef: true, integer, .. })
                if ["c_uint", "c_int", "i8"].contains(&&**integer) =>
            {
                name.into()
            }
            _ => return Err(format!("the type {name} has no C spelling").into()),
        },
    })
}

/// Declares `name` as having the type `rust`.
pub fn declarator(api: &Api, rust: &Type, name: &str) -> Result<String> {
    match rust {
        Type::Ptr(outer) if outer.const_token.is_some() && matches!(*outer.elem, Type::Ptr(_)) => {
            declarator(api, &outer.elem, &format!("const *{name}"))
        }
        Type::Ptr(pointer) => {
            let declared = declarator(api, &pointer.elem, &format!("*{name}"))?;
            Ok(if pointer.const_token.is_some() { format!("const {declared}") } else { declared })
        }
        Type::Array(array) => declarator(api, &array.elem, &format!("{name}[{}]", text(&array.len))),
        // C before 2011 has no word for a function that never returns.
        Type::Never(_) => Ok(format!("__attribute__((__noreturn__))\nvoid {name}")),
        Type::BareFn(function) => {
            let arguments = function
                .inputs
                .iter()
                .map(|input| (text(input.name.as_ref().map(|name| &name.0)), &input.ty));
            callable(api, &format!("(*{name})"), arguments, &function.output)
        }
        Type::Path(path) => {
            let last = path.path.segments.last().ok_or("an empty path")?;
            match &last.arguments {
                // A function pointer that may be null.
                PathArguments::AngleBracketed(inner) => match inner.args.first() {
                    Some(GenericArgument::Type(inner)) if last.ident == "Option" => {
                        declarator(api, inner, name)
                    }
                    _ => Err(format!("the type {} has no C spelling", text(rust)).into()),
                },
                _ => Ok(format!("{} {name}", named(api, &last.ident.to_string())?)),
            }
        }
        _ => Err(format!("the type {} has no C spelling", text(rust)).into()),
    }
}

fn callable<'a>(
    api: &Api,
    name: &str,
    arguments: impl Iterator<Item = (String, &'a Type)>,
    output: &ReturnType,
) -> Result<String> {
    let arguments = arguments.map(|(name, rust)| declarator(api, rust, name.trim_start_matches('_')));
    let arguments = arguments.collect::<Result<Vec<_>>>()?.join(", ");
    let call = format!("{name}({})", if arguments.is_empty() { "void" } else { &arguments });
    match output {
        ReturnType::Default => Ok(format!("void {call}")),
        ReturnType::Type(_, rust) => declarator(api, rust, &call),
    }
}

pub fn prototype(api: &Api, signature: &Signature) -> Result<String> {
    let arguments = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(argument) => Some((text(&argument.pat).replace("mut ", ""), &*argument.ty)),
        FnArg::Receiver(_) => None,
    });
    let prototype = callable(api, &signature.ident.to_string(), arguments, &signature.output)?;
    let Some(named) = prototype.strip_suffix(')').filter(|_| signature.variadic.is_some()) else {
        return Ok(prototype);
    };
    let last = signature.inputs.len();
    let checked = if named.ends_with("*format") {
        format!("UCS_F_PRINTF({last}, {})\n", last + 1)
    } else {
        String::new()
    };
    Ok(format!("{checked}{named}, ...)"))
}

/// A statement, broken at commas so that it fits the page and its arguments line up.
fn statement(indent: &str, declaration: &str) -> String {
    if let Some((attribute, rest)) = declaration.split_once('\n') {
        return format!("{indent}{attribute}\n{}", statement(indent, rest));
    }
    let hanging = " ".repeat(indent.len() + declaration.rfind('(').map_or(0, |at| at + 1));
    let mut lines = vec![indent.to_owned()];
    for piece in format!("{declaration};").split_inclusive(", ") {
        let line = lines.last_mut().expect("there is a first line");
        if line.len() + piece.trim_end().len() > WIDTH && !line.trim().is_empty() {
            line.pop();
            lines.push(format!("{hanging}{piece}"));
        } else {
            line.push_str(piece);
        }
    }
    lines.join("\n") + "\n"
}

fn comment(indent: &str, doc: &[String]) -> String {
    match doc {
        [] => String::new(),
        [line] => format!("{indent}/** {line} */\n"),
        lines => {
            let lines = lines.iter().map(|line| format!("{indent} * {line}").trim_end().to_owned() + "\n");
            format!("{indent}/**\n{}{indent} */\n", lines.collect::<String>())
        }
    }
}

fn members<T>(members: &[Member<T>], line: impl Fn(&Member<T>) -> Result<String>) -> Result<String> {
    members.iter().map(|member| Ok(comment("    ", &member.doc) + &line(member)?)).collect()
}

/// The item with its comment.
pub(crate) fn declaration(api: &Api, item: &Item) -> Result<String> {
    let name = &item.name;
    let tag = item.tag.as_ref().map_or(String::new(), |tag| format!("{tag} "));
    let code = match &item.kind {
        Kind::Constant(value) => format!("#define {name} {value}\n"),
        Kind::Enum { typedef, integer, values } => {
            let values = members(values, |value| Ok(format!("    {} = {},\n", value.name, value.value)))?;
            let packed = if integer == "i8" { "UCS_S_PACKED " } else { "" };
            match typedef {
                true => format!("typedef enum {tag}{{\n{values}}} {packed}{name};\n"),
                false => format!("enum {name} {{\n{values}}};\n"),
            }
        }
        Kind::Alias(rust) => statement("", &format!("typedef {}", declarator(api, rust, name)?)),
        Kind::Record { keyword, fields } => {
            let fields =
                members(fields, |field| Ok(statement("    ", &declarator(api, &field.value, &field.name)?)))?;
            match is_typedef(name) {
                true => format!("typedef {keyword} {tag}{{\n{fields}}} {name};\n"),
                false => format!("{keyword} {name} {{\n{fields}}};\n"),
            }
        }
        Kind::Function(signature) => statement("", &prototype(api, signature)?),
        Kind::Opaque | Kind::Symbol => return Ok(String::new()),
    };
    Ok(format!("{}{code}\n", comment("", &item.doc)))
}
