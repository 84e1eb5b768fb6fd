package config

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
)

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
	case len(data) > maxValueBytes || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		v.errorf("the file must hold only the token, up to %d ASCII characters without spaces; remove the rest", maxValueBytes)
	default:
		return token
	}
	return unreadToken
}
