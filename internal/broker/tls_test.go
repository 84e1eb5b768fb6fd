package broker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestAHugeCertificateOrKeyFileIsRefused(t *testing.T) {
	t.Parallel()
	huge := filepath.Join(t.TempDir(), "huge.pem")
	if err := os.WriteFile(huge, make([]byte, 4<<20+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, uri := range []amqp.URI{{CACertFile: huge}, {CertFile: huge, KeyFile: os.DevNull}, {CertFile: os.DevNull, KeyFile: huge}} {
		if _, err := new(Dialer).tlsConfig(uri); err == nil || !strings.Contains(err.Error(), "limit of 4 MiB") {
			t.Errorf("%+v: got %v, want an error that names the limit", uri, err)
		}
	}
}
