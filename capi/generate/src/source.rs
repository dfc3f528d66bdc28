//! Finds the items of the C API in Rust source.

use std::fs;

use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, LitStr, Meta, Signature, Token, Type};

use crate::{Result, checkout, files_below};

const TYPES: &str = "capi/abi/src";
const ENTRY_POINTS: [&str; 2] = ["capi/src", "capi/services/src"];

/// Every item, in the order of the source.
pub struct Api(pub Vec<Item>);

pub struct Item {
    /// Relative to the checkout.
    pub file: String,
    pub name: String,
    /// The C tag of a `typedef`, if it has one.
    pub tag: Option<String>,
    pub doc: Vec<String>,
    pub kind: Kind,
}

pub enum Kind {
    Constant(String),
    Enum {
        typedef: bool,
        integer: String,
        values: Vec<Member<String>>,
    },
    Opaque,
    Alias(Box<Type>),
    Record {
        keyword: &'static str,
        fields: Vec<Member<Type>>,
    },
    Function(Box<Signature>),
    /// Exported data, or a function that no header declares.
    Symbol,
}

pub struct Member<T> {
    pub name: String,
    pub doc: Vec<String>,
    pub value: T,
}

impl Api {
    pub fn read() -> Result<Self> {
        let mut items = Vec::new();
        for folder in [TYPES].into_iter().chain(ENTRY_POINTS) {
            for path in files_below(&checkout().join(folder))? {
                let file = path.strip_prefix(checkout())?.display().to_string();
                let found = syn::parse_file(&fs::read_to_string(&path)?).and_then(|source| {
                    source
                        .items
                        .into_iter()
                        .try_for_each(|item| Finder { file: &file, items: &mut items }.add(item))
                });
                found.map_err(|error| format!("{file}: {error}"))?;
            }
        }
        Ok(Self(items))
    }

    pub fn find(&self, name: &str) -> Option<&Item> {
        self.0.iter().find(|item| item.name == name)
    }
}

impl Item {
    pub fn is_exported(&self) -> bool {
        matches!(self.kind, Kind::Function(_) | Kind::Symbol)
    }
}

struct Finder<'a> {
    file: &'a str,
    items: &'a mut Vec<Item>,
}

impl Finder<'_> {
    fn push(&mut self, name: &Ident, attributes: &[Attribute], kind: Kind) {
        let (file, name) = (self.file.to_owned(), name.to_string());
        // A function that differs by architecture is still one symbol.
        if !self.items.iter().any(|item| item.name == name) {
            self.items.push(Item { file, name, tag: tag(attributes), doc: doc(attributes), kind });
        }
    }

    fn add(&mut self, item: syn::Item) -> syn::Result<()> {
        use syn::Item::{Const, Fn, Macro, Static, Struct, Type, Union};
        match item {
            Fn(item) if has(&item.attrs, "no_mangle") => {
                self.push(&item.sig.ident.clone(), &item.attrs, Kind::Function(item.sig.into()));
            }
            Static(item) if has(&item.attrs, "no_mangle") => {
                self.push(&item.ident, &item.attrs, Kind::Symbol)
            }
            Macro(item) => match text(&item.mac.path).as_str() {
                "enums" => (|input: ParseStream| self.enums(input)).parse2(item.mac.tokens)?,
                "not_built" => (|input: ParseStream| self.not_built(input)).parse2(item.mac.tokens)?,
                "variadic" => {
                    let function: syn::ItemFn = item.mac.parse_body()?;
                    self.push(
                        &function.sig.ident.clone(),
                        &function.attrs,
                        Kind::Function(function.sig.into()),
                    );
                }
                "opaque" => {
                    let names = item.mac.parse_body_with(Punctuated::<Ident, Token![,]>::parse_terminated)?;
                    names.iter().for_each(|name| self.push(name, &[], Kind::Opaque));
                }
                _ => {}
            },
            _ if !self.file.starts_with(TYPES) => {}
            Const(item) => self.push(&item.ident, &item.attrs, Kind::Constant(constant(&item.expr))),
            Type(item) => self.push(&item.ident, &item.attrs, Kind::Alias(item.ty)),
            Struct(item) => self.record("struct", &item.ident, &item.attrs, item.fields)?,
            Union(item) => self.record("union", &item.ident, &item.attrs, item.fields.named)?,
            _ => {}
        }
        Ok(())
    }

    fn record(
        &mut self,
        keyword: &'static str,
        name: &Ident,
        attributes: &[Attribute],
        fields: impl IntoIterator<Item = syn::Field>,
    ) -> syn::Result<()> {
        if !has(attributes, "repr (C)") {
            return Err(syn::Error::new(name.span(), format!("{name} lacks #[repr(C)]")));
        }
        // Names that Rust reserves are written as `r#type` and `super_`.
        let member = |field: syn::Field| Member {
            name: text(&field.ident).trim_start_matches("r#").trim_end_matches('_').into(),
            doc: doc(&field.attrs),
            value: field.ty,
        };
        self.push(
            name,
            attributes,
            Kind::Record { keyword, fields: fields.into_iter().map(member).collect() },
        );
        Ok(())
    }

    /// The body of `enums!`.
    fn enums(&mut self, input: ParseStream) -> syn::Result<()> {
        while !input.is_empty() {
            let attributes = input.call(Attribute::parse_outer)?;
            let typedef = input.call(<Ident as syn::ext::IdentExt>::parse_any)? == "typedef";
            let name: Ident = input.parse()?;
            input.parse::<Token![:]>()?;
            let integer = input.parse::<Ident>()?.to_string();
            let body;
            syn::braced!(body in input);
            let values = body.parse_terminated(<syn::Variant as syn::parse::Parse>::parse, Token![,])?;
            let values = values.into_iter().map(|variant| Member {
                name: variant.ident.to_string(),
                doc: doc(&variant.attrs),
                value: text(variant.discriminant.map(|(_, value)| value)).replace("- ", "-"),
            });
            self.push(&name, &attributes, Kind::Enum { typedef, integer, values: values.collect() });
        }
        Ok(())
    }

    /// The body of `not_built!`.
    fn not_built(&mut self, input: ParseStream) -> syn::Result<()> {
        while !input.is_empty() {
            let attributes = input.call(Attribute::parse_outer)?;
            let names;
            syn::bracketed!(names in input);
            for name in Punctuated::<Ident, Token![,]>::parse_terminated(&names)? {
                self.push(&name, &attributes, Kind::Symbol);
            }
            input.parse::<Token![->]>()?;
            input.parse::<Type>()?;
            input.parse::<syn::Block>()?;
        }
        Ok(())
    }
}

pub(crate) fn text(tokens: impl ToTokens) -> String {
    tokens.into_token_stream().to_string()
}

/// A negative number needs parentheses in a macro.
fn constant(value: &Expr) -> String {
    let value = text(value);
    value.strip_prefix("- ").map(|number| format!("(-{number})")).unwrap_or(value)
}

fn has(attributes: &[Attribute], words: &str) -> bool {
    attributes
        .iter()
        .any(|attribute| !attribute.path().is_ident("doc") && text(&attribute.meta).contains(words))
}

fn doc(attributes: &[Attribute]) -> Vec<String> {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    };
    attributes.iter().filter_map(line).collect()
}

/// The `name` of `#[doc(alias = "name")]`.
fn tag(attributes: &[Attribute]) -> Option<String> {
    let alias = |input: ParseStream| {
        input.parse::<Ident>()?;
        input.parse::<Token![=]>()?;
        Ok(input.parse::<LitStr>()?.value())
    };
    attributes.iter().find_map(|attribute| attribute.parse_args_with(alias).ok())
}
