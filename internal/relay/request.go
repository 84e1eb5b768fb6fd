package relay

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/outbound"
	"github.com/backstopmq/backstop/internal/telemetry/tracing"
)

const (
	// maxAnswer is how many bytes of an answer's body are read.
	maxAnswer = 64 << 10
	// The Standard Webhooks specification sets the prefix and the size of a secret.
	secretPrefix         = "whsec_"
	minSecret, maxSecret = 24, 64
	// minURLSecret is the length from which a part of the URL is hidden. A shorter one would match ordinary words.
	minURLSecret = 12
)

type delivery = consumer.Delivery[[]byte]

// ParseSecrets returns the signing keys in text: one secret, or two with a space or a comma between them. Its errors
// never quote text.
func ParseSecrets(text string) (keys [][]byte, err error) {
	const remedy = `; create a secret with: echo "whsec_$(openssl rand -base64 32)"`
	secrets := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(secrets) == 0 || len(secrets) > 2 {
		return nil, errors.New("the variable must hold one secret, or two during a rotation" + remedy)
	}
	for _, secret := range secrets {
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(secret, secretPrefix), "="))
		if err != nil || len(key) < minSecret || len(key) > maxSecret {
			return nil, fmt.Errorf("a secret must be %s followed by %d to %d bytes in base64%s",
				secretPrefix, minSecret, maxSecret, remedy)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// requests builds the requests of one HTTP group, as docs/any-language.md describes them.
type requests struct {
	Endpoint
	keys [][]byte
	// hidden has the secrets that an answer might repeat.
	hidden []string
}

func newRequests(e Endpoint) (requests, error) {
	keys, err := ParseSecrets(e.Secrets)
	r := requests{Endpoint: e, keys: keys}
	for _, key := range keys {
		r.hidden = append(r.hidden, base64.RawStdEncoding.EncodeToString(key), string(key))
	}
	// Many services put a token in the URL, and many error pages repeat the URL.
	if u, err := url.Parse(e.URL); err == nil {
		escaped := u.RequestURI()
		plain, _ := url.PathUnescape(escaped)
		for part := range strings.FieldsFuncSeq(escaped+"/"+plain, func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
			if len(part) >= minURLSecret {
				r.hidden = append(r.hidden, part)
			}
		}
	}
	return r, err
}

// messageID is the same for every resend and replay of a message, and differs after a forced replay. It is a hash,
// because a key may contain a full stop, which separates the parts of the signed text.
func messageID(topic, key string, generation int) string {
	return fmt.Sprintf("msg_%x", sha256.Sum256(fmt.Appendf(nil, "%s\n%d\n%s", topic, generation, key)))
}

func (r requests) build(ctx context.Context, d delivery, now time.Time) outbound.Request {
	id, timestamp := messageID(r.Topic, d.Key, d.Generation), strconv.FormatInt(now.Unix(), 10)
	hidden := append([]string{}, r.hidden...)
	var signatures []string
	for _, key := range r.keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(d.Body)
		signature := base64.StdEncoding.EncodeToString(mac.Sum(nil))
		signatures, hidden = append(signatures, "v1,"+signature), append(hidden, signature)
	}

	h := http.Header{}
	h.Set("User-Agent", "Backstop")
	h.Set("Content-Type", cmp.Or(ifPrintable(d.ContentType), "application/octet-stream"))
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", timestamp)
	h.Set("Webhook-Signature", strings.Join(signatures, " "))
	h.Set("Backstop-Topic", r.Topic)
	h.Set("Backstop-Group", r.Group)
	h.Set("Backstop-Key", strings.ReplaceAll(url.QueryEscape(d.Key), "+", "%20"))
	h.Set("Backstop-Generation", strconv.Itoa(d.Generation))
	h.Set("Backstop-Attempt", strconv.Itoa(d.Attempt))
	if !d.SentAt.IsZero() {
		h.Set("Backstop-Sent-At", strconv.FormatInt(d.SentAt.UnixMilli(), 10))
	}
	// In one JSON value, a user's header can neither replace a header of the request nor be changed by HTTP's rules.
	if len(d.Headers) > 0 {
		h.Set("Backstop-Headers", asciiJSON(d.Headers))
	}
	if parent := ifPrintable(tracing.Inject(ctx, nil)["traceparent"]); parent != "" {
		h.Set("Traceparent", parent)
	}
	return outbound.Request{URL: r.URL, Header: h, Body: d.Body, Timeout: r.Timeout, MaxAnswer: maxAnswer, Secrets: hidden}
}

func isPrintable(r rune) bool { return ' ' <= r && r <= '~' }

// ifPrintable returns text if it can be the value of an HTTP header, and otherwise "".
func ifPrintable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !isPrintable(r) }) {
		return ""
	}
	return text
}

// asciiJSON escapes all characters that are not printable ASCII, because servers differ in how they decode a header.
func asciiJSON(headers map[string]string) string {
	text, _ := json.Marshal(headers) // strings cannot fail
	var ascii []byte
	for _, r := range string(text) {
		if isPrintable(r) {
			ascii = append(ascii, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return string(ascii)
}
