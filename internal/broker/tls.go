package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/settings"
)

// tlsConfig returns the TLS settings for one node. The client library could do TLS itself, but then a
// [headerFilter] would see only encrypted bytes. The files are read each time, so that they can be renewed.
func (d *Dialer) tlsConfig(uri amqp.URI) (*tls.Config, error) {
	if d.tls != nil {
		cfg := d.tls.Clone()
		cfg.ServerName = cmp.Or(cfg.ServerName, uri.Host)
		return cfg, nil
	}
	cfg := &tls.Config{ServerName: cmp.Or(uri.ServerName, uri.Host), MinVersion: tls.VersionTLS12}
	if uri.CACertFile != "" {
		pem, err := settings.ReadPEM(uri.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("read the URL's cacertfile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the URL's cacertfile %q has no certificate; give a file in PEM format", uri.CACertFile)
		}
	}
	if uri.CertFile != "" && uri.KeyFile != "" {
		cert, certErr := settings.ReadPEM(uri.CertFile)
		key, keyErr := settings.ReadPEM(uri.KeyFile)
		certificate, err := tls.X509KeyPair(cert, key)
		if err := cmp.Or(certErr, keyErr, err); err != nil {
			return nil, fmt.Errorf("read the URL's certfile and keyfile: %w", err)
		}
		cfg.Certificates = []tls.Certificate{certificate}
	}
	return cfg, nil
}
