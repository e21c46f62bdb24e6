//! Macros for CloudBridge. Use them through the `cloudbridge` crate.

mod arguments;
mod message;
mod signature;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ItemFn;
use syn::parse::{ParseStream, Parser};

use self::arguments::{Arguments, Source};

/// Makes a function a listener, for `Listeners::discover` or `Listeners::add` to find.
///
/// First come the names of its queues. Then each `name = value` calls the method of that name on
/// `ListenerOptions`; a duration can be written as a string, such as `"30s"`. The id is the
/// function's name unless it is set.
///
/// A function that is not `async` runs on a thread. Either way it stays an ordinary function, which
/// a test can call.
#[proc_macro_attribute]
pub fn queue_listener(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    listener(Source::Queues, arguments.into(), item.into()).into()
}

/// Makes a function a listener on a stream, as [`macro@queue_listener`] does on queues.
///
/// First comes the stream's name. Then each `name = value` calls the method of that name on
/// `StreamOptions`: `#[stream_listener("clicks", group = "billing")]`.
#[proc_macro_attribute]
pub fn stream_listener(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    listener(Source::Stream, arguments.into(), item.into()).into()
}

/// Makes a type a BabelQueue message, whose `data` is what it serialises to.
///
/// `#[babel(urn = "urn:shop:orders:created")]` names its URN.
#[proc_macro_derive(BabelMessage, attributes(babel))]
pub fn babel_message(item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    message::derive(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn listener(source: Source, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let registration =
        register(source, arguments, item.clone()).unwrap_or_else(syn::Error::into_compile_error);
    quote!(#item #registration)
}

fn register(source: Source, arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let parse = |input: ParseStream<'_>| Arguments::parse(source, input);
    let Arguments { names, options } = parse.parse2(arguments)?;
    let function: ItemFn = syn::parse2(item)?;
    let checks = signature::checks(&function.sig)?;
    let name = &function.sig.ident;
    let id = syn::ext::IdentExt::unraw(name).to_string();
    let handler = match function.sig.asyncness {
        Some(_) => name.to_token_stream(),
        None => quote_spanned!(name.span()=> ::cloudbridge::listener::blocking(#name)),
    };
    let (listen, names, unset) = match source {
        Source::Queues => (
            quote_spanned!(name.span()=> ::cloudbridge::listener::Listeners::listen),
            quote!([#(#names),*]),
            quote!(::cloudbridge::listener::ListenerOptions::new()),
        ),
        Source::Stream => (
            quote_spanned!(name.span()=> ::cloudbridge::listener::Listeners::listen_to_stream),
            quote!(#(#names)*),
            quote!(::cloudbridge::stream::StreamOptions::new()),
        ),
    };
    Ok(quote! {
        ::cloudbridge::__private::inventory::submit! {
            ::cloudbridge::__private::Registration {
                path: ::core::concat!(::core::module_path!(), "::", #id),
                function: || ::core::any::Any::type_id(&#name),
                listen: |__listeners| {
                    #(#checks)*
                    #listen(
                        __listeners,
                        #names,
                        #unset.id(#id) #(#options)*,
                        #handler,
                    )
                },
            }
        }
    })
}
