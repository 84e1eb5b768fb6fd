package ops

import "unicode/utf8"

// Payload is a message body. It is in Body if it is valid UTF-8, and otherwise in BodyBase64.
type Payload struct {
	ContentType string  `json:"content_type,omitempty"`
	Body        *string `json:"body,omitempty"`
	BodyBase64  []byte  `json:"body_base64,omitempty"`
}

func newPayload(contentType string, body []byte) Payload {
	if utf8.Valid(body) {
		return Payload{ContentType: contentType, Body: new(string(body))}
	}
	return Payload{ContentType: contentType, BodyBase64: body}
}

// Bytes returns the original body, and whether there is one.
func (p Payload) Bytes() ([]byte, bool) {
	if p.Body != nil {
		return []byte(*p.Body), true
	}
	return p.BodyBase64, p.BodyBase64 != nil
}

// Start returns at most the first n bytes of a body whose full length is size. It cuts text between characters, so
// that the result is still valid UTF-8.
func (p Payload) Start(n, size int) Payload {
	body, _ := p.Bytes()
	if size <= n {
		return p
	}
	for end := n; end > n-utf8.UTFMax; end-- {
		if utf8.Valid(body[:end]) {
			return newPayload(p.ContentType, body[:end])
		}
	}
	return newPayload(p.ContentType, body[:n])
}
