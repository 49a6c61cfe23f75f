//! The thread that serves HTTP.
//!
//! It starts before the node does, because recovery and the wait for a quorum may be long, and a
//! supervisor whose probes go unanswered would kill the node. Until the node has started, all
//! but the probes get 503.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any_service};

use super::listener::{Bounded, Peer};
use super::probes::{Probes, STARTING};
use crate::shard::Node;

/// All that is served besides the probes.
type Pages = Arc<OnceLock<MethodRouter>>;

pub struct Http {
    bound: IpAddr,
    probes: Arc<Probes>,
    pages: Pages,
}

impl Http {
    /// Serves `listener` until the process ends.
    pub fn start(listener: TcpListener) -> io::Result<Self> {
        let (probes, pages) = (Arc::new(Probes::default()), Pages::default());
        let others = Router::new().fallback(pass_on).with_state(pages.clone());
        let router = probes.clone().router().merge(others);
        let service = router.into_make_service_with_connect_info::<Peer>();
        let bound = listener.local_addr()?.ip();

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside_runtime = runtime.enter();
            Bounded::new(tokio::net::TcpListener::from_std(listener)?)
        };
        let thread = std::thread::Builder::new().name("http".into());
        thread.spawn(move || runtime.block_on(axum::serve(listener, service).into_future()))?;
        Ok(Self {
            bound,
            probes,
            pages,
        })
    }

    /// Says that the node has started. One that is only a controller has nothing but the probes.
    pub fn open(self, broker: Option<Arc<Node>>) {
        let pages = broker.clone().map(|node| super::router(node, self.bound));
        (self.pages).get_or_init(|| any_service(pages.unwrap_or_default()));
        self.probes.note_start(broker);
    }
}

async fn pass_on(State(pages): State<Pages>, request: Request) -> Response {
    match pages.get() {
        Some(pages) => pages.clone().call(request, ()).await,
        None => (StatusCode::SERVICE_UNAVAILABLE, STARTING).into_response(),
    }
}
