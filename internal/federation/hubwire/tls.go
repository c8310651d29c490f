package hubwire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

// linkProtocol is the link's name in TLS's negotiation. The other choice is HTTP/2, for gRPC.
const linkProtocol = "fedcomm"

// tlsConfig presents key, and leaves the peer to trust. Certificates only carry
// keys here: TLS proves that the peer holds its key, and a roster says whose it
// is. So names, dates and issuers play no part.
func tlsConfig(key ed25519.PrivateKey, trust func(*x509.Certificate) error) (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		NextProtos:                  []string{linkProtocol, "h2"},
		Certificates:                []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth:                  tls.RequireAnyClientCert,
		InsecureSkipVerify:          true,
		VerifyConnection:            func(state tls.ConnectionState) error { return trust(state.PeerCertificates[0]) },
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, err
}

func keyOf(certificate *x509.Certificate) ed25519.PublicKey {
	key, _ := certificate.PublicKey.(ed25519.PublicKey)
	return key
}
