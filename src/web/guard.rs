//! Keeps other sites away from what `listen` shows to a browser.

use std::net::{IpAddr, SocketAddr};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn},
    response::IntoResponse,
};

/// With Trusted Types, a script cannot turn text into markup even by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Any site can point a name of its own at 127.0.0.1, so on loopback only loopback's names are served.
pub fn protect(router: Router, address: SocketAddr) -> Router {
    router.layer(from_fn(move |request: Request, next: Next| async move {
        let host = request.headers().get(header::HOST);
        let mut response = if address.ip().is_loopback() && host.is_some_and(|host| !is_loopback(host)) {
            let words =
                "`listen` is a loopback address, so the Host header must be localhost or such an address\n";
            (StatusCode::FORBIDDEN, words).into_response()
        } else {
            next.run(request).await
        };
        for (name, value) in [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-store"),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }))
}

fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopbacks_own_names_count() {
        for host in ["localhost", "LocalHost:9470", "127.0.0.1:9470", "127.0.0.2", "[::1]:9470"] {
            assert!(is_loopback(&HeaderValue::from_static(host)), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com:9470", "192.0.2.1"] {
            assert!(!is_loopback(&HeaderValue::from_static(host)), "{host}");
        }
    }
}
