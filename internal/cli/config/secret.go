package config

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/internal/settings"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// usualName matches names that are safe to print, because they do not look like a pasted token.
	usualName = regexp.MustCompile(`^[A-Z]+\d*(_[A-Z0-9]+)+$`)
)

// unreadToken replaces a token that is not read, so that the rest of the file can be validated.
const unreadToken = "unread"

// token returns the content of the variable that v names.
func (v value) token() string { return v.tokenFromEnv(!v.opts.SkipTokens) }

func (v value) tokenFromEnv(needed bool) string {
	return v.fromEnv(needed, "token", "SHOP_RESEND_TOKEN")
}

// fromEnv returns the secret in the variable that v names. Errors call the secret what, and suggest the name example.
func (v value) fromEnv(needed bool, what, example string) string {
	// Both ${TOKEN} and a pasted token would put the secret where the name belongs.
	name := v.node.Value
	if v.node.Kind != yaml.ScalarNode || !variableName.MatchString(name) {
		v.errorf("must be the name of a variable, without $, and not the %s itself; write a name such as %s", what, example)
		return ""
	}
	if !needed {
		return unreadToken
	}
	token := strings.TrimSpace(v.opts.Getenv(name)) // a secret read from a file often ends with a line break
	if token == "" {
		if !usualName.MatchString(name) {
			name = "named here"
		}
		v.errorf("the variable %s is unset or empty; set it to the %s", name, what)
	}
	return token
}

// secret is like [value.token], for a secret that is sent in an HTTP header and that only some processes need. It
// returns "" if needed is false.
func (v value) secret(needed, mayHoldSpaces bool) string {
	secret := v.tokenFromEnv(needed)
	if !needed {
		return ""
	}
	if strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r > '~' || r == ' ' && !mayHoldSpaces }) {
		v.errorf("the variable holds a space, a line break or a non-ASCII character; remove it")
	}
	return secret
}

// tokenFromFile returns the content of the file that v names, or a placeholder if the token is not needed or cannot
// be read. Its errors never quote the path, which may be a pasted token.
func (v value) tokenFromFile(needed bool) string {
	path, ok := v.text()
	if !ok || !needed {
		return unreadToken
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(v.file), path)
	}
	data, err := v.inputs.read(path, maxValueBytes)
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	switch {
	case err != nil:
		v.errorf("cannot read the file: %v; write the path of a file that holds the token, relative to this file", err)
	case token == "":
		v.errorf("the file is empty; write the token in it")
	case len(data) > maxValueBytes || !settings.IsToken(token):
		v.errorf("the file must hold only the token, up to %d ASCII characters without spaces; remove the rest", maxValueBytes)
	default:
		return token
	}
	return unreadToken
}
