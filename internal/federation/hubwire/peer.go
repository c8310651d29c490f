package hubwire

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
)

// PeerConfig is the TLS of a link, for two parties that speak protocol to each other through the hub.
func PeerConfig(key ed25519.PrivateKey, protocol string, trust func(ed25519.PublicKey) error) (*tls.Config, error) {
	config, err := tlsConfig(key, func(certificate *x509.Certificate) error { return trust(keyOf(certificate)) })
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{protocol}
	return config, nil
}
