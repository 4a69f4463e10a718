//! The A2A interface.

use hyper::body::Incoming;
use hyper::{Request, Response};
use proxenos_net::Body;
use proxenos_node::Session;
use proxenos_proto::Reason;

pub async fn handle(_: Session, _: &str, _: Request<Incoming>) -> Response<Body> {
    crate::refusal(&Reason::PathNotAllowed.into())
}
