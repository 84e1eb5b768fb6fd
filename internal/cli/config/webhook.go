package config

import (
	"time"

	"github.com/backstopmq/backstop/internal/settings"
)

// Webhook has the same fields as callback.Webhook. An empty URL means no webhook.
type Webhook struct {
	URL, Token string
	Every      time.Duration
}

func readWebhook(block value) Webhook {
	w, given := Webhook{Every: time.Minute}, 0
	// Errors never quote the URL, because its path is often the secret.
	takeURL := func(v value, text string, read bool) {
		w.URL, given = text, given+1
		if read && text != "" && settings.HTTPURL(text) == nil {
			v.errorf("is not an HTTP URL; write one such as https://chat.example/hooks/KEY")
		}
	}
	block.fields(keys{
		"url":     func(v value) { takeURL(v, v.string(), true) },
		"url_env": func(v value) { takeURL(v, v.token(), !v.opts.SkipTokens) },
		"token_env": func(v value) {
			if w.Token = v.token(); !settings.IsToken(w.Token) {
				v.errorf("the token contains a space or is not ASCII; set the variable to only the token")
			}
		},
		"every": func(v value) { w.Every = v.durationWithin(time.Second, day) },
	})
	reported := func(path []string) bool { return block.invalid[pathKey(path)] }
	if given > 1 || given == 0 && !reported(block.path) && !reported(block.below("url")) && !reported(block.below("url_env")) {
		block.errorf("needs either url or url_env; write one of the two")
	}
	return w
}
