//! Servers on loopback that count who reached them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::PATIENCE;

/// It listens until the tests end.
pub struct Server {
    pub port: u16,
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Serves each connection on a thread of its own.
    pub fn tcp(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Server { port, connections: Arc::default(), requests: Arc::default() };
        let (connections, serve) = (server.connections.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                thread::spawn(move || stream.set_read_timeout(Some(PATIENCE)).and_then(|()| serve(stream)));
            }
        });
        server
    }

    /// Speaks first, and hangs up.
    pub fn greeting(text: &'static str) -> Server {
        Server::tcp(move |mut stream| stream.write_all(text.as_bytes()))
    }

    /// Answers requests that have no body, on kept-alive connections. `None` for a path is a 404.
    pub fn http(answer: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> Server {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        let server = Server::tcp(move |mut stream| {
            loop {
                let head = read_head(&mut stream)?;
                let path = head.split([' ', '?']).nth(1).unwrap_or_default().to_owned();
                log.lock().unwrap().push(head);
                let (status, body) =
                    answer(&path).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {length}\r\n\r\n"
                );
                stream.write_all(&[head.as_bytes(), &body].concat())?;
            }
        });
        Server { requests, ..server }
    }

    /// Answers every request with `hello`.
    pub fn hello() -> Server {
        Server::http(|_| Some("hello\n".into()))
    }

    /// Serves the files below `root`.
    pub fn files(root: PathBuf) -> Server {
        Server::http(move |path| {
            let file = root.join(path.trim_start_matches('/'));
            std::fs::read(if file.is_dir() { file.join("index.html") } else { file }).ok()
        })
    }

    /// The flags that allow `target`, a `HOST:PORT`, and lead it here.
    pub fn at(&self, target: &str) -> String {
        format!("--allow {target} {}", self.route(target))
    }

    /// The flag that leads `target` here, and allows nothing.
    pub fn route(&self, target: &str) -> String {
        format!("--connect-to {target}:127.0.0.1:{}", self.port)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// The head of each HTTP request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// Reads an HTTP head, and not a byte more.
pub fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

/// A port of the host's loopback that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
