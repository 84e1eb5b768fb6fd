package pgurl_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb/pgurl"
)

func TestCertificateAndKeyFilesAreReadUpTo4MiB(t *testing.T) {
	t.Parallel()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, encodeErr); err != nil {
		t.Fatal(err)
	}
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	fileOf := func(size int) string {
		path := filepath.Join(t.TempDir(), "client.pem")
		if err := os.WriteFile(path, append(bytes.Repeat([]byte("\n"), size-len(both)), both...), 0o600); err != nil {
			t.Fatal(err)
		}
		return url.QueryEscape(path)
	}
	largest, tooLarge := fileOf(4<<20), fileOf(4<<20+1)
	valid := "postgres://db?sslmode=require&sslrootcert=" + largest + "&sslcert=" + largest + "&sslkey=" + largest

	c, err := pgurl.Parse(valid, noEnv)
	if err != nil {
		t.Fatal(err)
	}
	if c.TLSConfig.VerifyPeerCertificate([][]byte{cert}, nil) != nil {
		t.Error("the certificate in sslrootcert is not trusted")
	}
	if got := c.TLSConfig.Certificates; len(got) != 1 || !bytes.Equal(got[0].Certificate[0], cert) {
		t.Errorf("there are %d client certificates, want only the one in sslcert", len(got))
	}
	for _, name := range []string{"sslrootcert", "sslcert", "sslkey"} {
		_, err := pgurl.Parse(valid+"&"+name+"="+tooLarge, noEnv)
		if err == nil || !strings.Contains(err.Error(), "larger than the limit of 4 MiB") {
			t.Errorf("a larger %s gives %v, want an error with the limit", name, err)
		}
	}
}
