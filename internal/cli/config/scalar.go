package config

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/internal/settings"
)

var (
	bareNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)
	// reference matches ${NAME} and ${NAME:-default}, or the start of a malformed reference.
	reference = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-[^{}]*)?\}|\$[{A-Za-z_]`)
)

// text returns a single value with its variables expanded. Variables are expanded once, after parsing, so their
// content is never interpreted as YAML or as another variable.
func (v value) text() (string, bool) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		v.errorf("expected a single value, not a list or a block; check the indentation")
		return "", false
	case !strings.HasPrefix(v.node.ShortTag(), "!!"):
		v.errorf("YAML tags are not supported; remove the tag, or write ${NAME} for a variable")
		return "", false
	}
	ok := true
	text := strings.TrimSpace(reference.ReplaceAllStringFunc(v.node.Value, func(ref string) string {
		match := reference.FindStringSubmatch(ref)
		name, fallback := match[1], match[2]
		if name == "" {
			v.errorf("a $ does not start a valid variable reference; write ${NAME} or ${NAME:-default}")
			ok = false
			return ""
		}
		content := v.opts.Getenv(name)
		if content == "" && fallback == "" {
			v.errorf("the variable %s is unset or empty; set it, or give a default as in ${%[1]s:-default}", name)
			ok = false
		}
		return cmp.Or(content, strings.TrimPrefix(fallback, ":-"))
	}))
	switch {
	case !ok:
	case text == "" || isNull(v.node):
		v.errorf("has no value; write one, or remove the key")
	case len(text) > maxValueBytes:
		v.errorf("is longer than %d bytes once its variables are expanded; check their values", maxValueBytes)
	default:
		if text != strings.TrimSpace(v.node.Value) {
			v.masks[text] = v.node.Value
		}
		return text, true
	}
	return "", false
}

func (v value) string() string {
	text, _ := v.text()
	return text
}

// refuse records an error that quotes the value as written in the file.
func (v value) refuse(format string, args ...any) {
	v.errorf("%.60q "+format, append([]any{v.node.Value}, args...)...)
}

// parseBool also accepts the YAML 1.1 booleans, which people and templates still use.
func parseBool(text string) (truth, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

func (v value) bool() bool {
	text, ok := v.text()
	truth, valid := parseBool(text)
	if ok && !valid {
		v.refuse("is neither true nor false; write one of the two")
	}
	return truth
}

func (v value) int() (int, bool) {
	text, ok := v.text()
	if !ok {
		return 0, false
	}
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil {
		v.refuse("is not a whole number; write only digits, such as 1000")
		return 0, false
	}
	return n, true
}

// zeroNotAllowed is the error for a 0, which the spec would silently replace with its default.
const zeroNotAllowed = "is not allowed, and does not mean \"off\"; write a value above zero, or remove the key to use the default"

func (v value) positiveInt() int {
	n, ok := v.int()
	if ok && n == 0 {
		v.refuse(zeroNotAllowed)
	}
	return n
}

func (v value) positiveFloat() float64 {
	text, ok := v.text()
	if !ok {
		return 0
	}
	switch f, err := strconv.ParseFloat(text, 64); {
	case err != nil || math.IsNaN(f):
		v.refuse("is not a number; write one such as 2 or 1.5")
	case f == 0:
		v.refuse(zeroNotAllowed)
	default:
		return f
	}
	return 0
}

func (v value) countUpTo(high int) int {
	n := v.positiveInt()
	if n < 0 || n > high {
		v.refuse("is out of range; write a value from 1 to %d", high)
	}
	return n
}

func (v value) numberWithin(low, high float64) float64 {
	f := v.positiveFloat()
	if f != 0 && (f < low || f > high) {
		v.refuse("is out of range; write a value from %g to %.0f", low, high)
	}
	return f
}

// duration returns a duration above zero.
func (v value) duration() time.Duration {
	text, ok := v.text()
	if !ok {
		return 0
	}
	switch d, err := settings.ParseDuration(text); {
	case err == nil && d == 0:
		v.refuse(zeroNotAllowed)
	case err == nil:
		return d
	case bareNumber.MatchString(text):
		v.refuse("has no unit; write %.20ss or %.20sm", v.node.Value, v.node.Value)
	default:
		v.refuse("%v", err)
	}
	return 0
}

func (v value) durationWithin(low, high time.Duration) time.Duration {
	d := v.duration()
	if d != 0 && (d < low || d > high) {
		v.refuse("is out of range; write a value from %s to %s", settings.FormatDuration(low), settings.FormatDuration(high))
	}
	return d
}
