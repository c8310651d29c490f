package relay

import "net"

// Reserve returns a loopback address that refuses connections until something
// listens on it by number. Until release, Linux gives its port to nobody who
// asks for any port, since an open connection holds it.
func Reserve() (address string, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return "", nil, err
	}
	server, err := listener.Accept()
	if err != nil {
		_ = client.Close()
		return "", nil, err
	}
	return listener.Addr().String(), func() { _, _ = client.Close(), server.Close() }, nil
}
