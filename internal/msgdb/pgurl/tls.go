package pgurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/backstopmq/backstop/internal/settings"
)

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// takeTLS returns nil for a connection without TLS. Unlike libpq, Backstop never falls back to plain text on a
// network, so the modes allow and prefer also require TLS there.
func (p parameters) takeTLS(host string, getenv func(string) string) (*tls.Config, error) {
	mode, rootCert, err := p.takeMode(getenv)
	if err != nil {
		return nil, err
	}
	if isSocket(host) && (mode == "allow" || mode == "prefer") {
		mode = "disable"
	}
	lowest, knownLowest := tlsVersions[strings.ToLower(p.take("ssl_min_protocol_version"))]
	highest, knownHighest := tlsVersions[strings.ToLower(p.take("ssl_max_protocol_version"))]
	lowest = max(lowest, tls.VersionTLS12)
	if !knownLowest || !knownHighest || highest != 0 && highest < lowest {
		return nil, errors.New("the URL's ssl_min_protocol_version and ssl_max_protocol_version " +
			"must allow TLSv1.2 or TLSv1.3")
	}

	cert, key := p.take("sslcert"), p.take("sslkey")
	if mode == "disable" {
		return nil, nil
	}
	if mode == "require" && rootCert != "" { // as in libpq
		mode = "verify-ca"
	}

	// pgdriver implements the modes. It is not given the files, because it would read them without a size limit.
	opened, err := pgdriver.NewDriver().OpenConnector("postgres://?sslmode=" + mode)
	if err != nil {
		return nil, err
	}
	pg, ok := opened.(*pgdriver.Connector)
	if !ok {
		return nil, fmt.Errorf("pgdriver returned a %T", opened)
	}
	config := pg.Config().TLSConfig
	// The name is set in every mode, because some hosted services use it to find the database.
	config.ServerName, config.MinVersion, config.MaxVersion = host, lowest, highest
	if err := loadCertificates(config, rootCert, cert, key); err != nil {
		return nil, fmt.Errorf("check the URL's sslrootcert, sslcert and sslkey: %w", err)
	}
	return config, nil
}

// loadCertificates adds the trusted certificates and the client's certificate to config, if their files are named.
func loadCertificates(config *tls.Config, rootCertFile, certFile, keyFile string) error {
	if rootCertFile != "" {
		roots, err := settings.ReadPEM(rootCertFile)
		if err != nil {
			return err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(roots) {
			return fmt.Errorf("%s has no certificate; give a file in PEM format", rootCertFile)
		}
	}
	if certFile == "" || keyFile == "" {
		return nil
	}
	cert, certErr := settings.ReadPEM(certFile)
	key, keyErr := settings.ReadPEM(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	config.Certificates = []tls.Certificate{pair}
	return err
}

// takeMode returns the sslmode, and the file of trusted certificates. No file means the system's certificates.
func (p parameters) takeMode(getenv func(string) string) (mode, rootCert string, err error) {
	mode, rootCert = p.take("sslmode"), p.take("sslrootcert")
	// The environment may make TLS stricter, but may not turn it off.
	if fromEnv := getenv("PGSSLMODE"); mode == "" && strings.HasPrefix(fromEnv, "verify-") {
		mode, rootCert = fromEnv, cmp.Or(rootCert, getenv("PGSSLROOTCERT"))
	}
	if rootCert == "system" {
		if mode != "" && mode != "verify-full" {
			return "", "", errors.New("the URL's sslrootcert=system is safe only with sslmode=verify-full; use that mode")
		}
		mode, rootCert = "verify-full", ""
	}
	for _, alias := range []string{"ssl", "requiressl"} {
		value := p.take(alias)
		if value == "" {
			continue
		}
		if mode == "disable" || !slices.Contains([]string{"true", "1", "require"}, value) {
			return "", "", fmt.Errorf("the URL's %s parameter is not supported with this value or sslmode; "+
				"remove it, and use only sslmode", alias)
		}
		if !strings.HasPrefix(mode, "verify-") {
			mode = "require"
		}
	}
	mode = cmp.Or(mode, "prefer")
	if !slices.Contains([]string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}, mode) {
		return "", "", errors.New("the URL's sslmode is not valid; write verify-full, verify-ca, require or disable")
	}
	return mode, rootCert, nil
}
