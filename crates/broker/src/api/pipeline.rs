//! Decodes a request, has its handler answer it, and encodes the response.

use highwater_protocol::{Request, WireError};
use highwater_rpc::Reply;

use super::bounds::Bounded;
use super::{Context, bounds};

pub(super) fn now<R: Bounded>(
    context: Context,
    request: Request,
    answer: fn(&Context, R) -> R::Response,
) -> Result<Reply, WireError> {
    Ok(Reply::now(context.header.encode_response(&answer(
        &context,
        bounds::decode(request)?,
    ))))
}

pub(super) fn later<R, F>(
    context: Context,
    request: Request,
    answer: fn(Context, R) -> F,
) -> Result<Reply, WireError>
where
    R: Bounded,
    F: Future<Output = R::Response> + Send + 'static,
{
    let header = context.header;
    let response = answer(context, bounds::decode(request)?);
    Ok(Reply::later(async move {
        header.encode_response(&response.await)
    }))
}
