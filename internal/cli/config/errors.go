package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/relay"
	"github.com/backstopmq/backstop/topology"
)

// fileSet is the state of reading the main file and the files that it includes.
type fileSet struct {
	opts   Options
	inputs *inputs
	// files starts with the main file.
	files []*reader
	// bytes and nodes count the size of the files so far.
	bytes, nodes int
	// incomplete is set if an included file could not be read.
	incomplete bool
	// masks maps a value that came from a variable to its text in the file, such as ${NAME}.
	masks map[string]string
	// endpoints collects the http blocks of the groups in all files.
	endpoints []relay.Endpoint
}

func (s *fileSet) newReader(path string) *reader {
	r := &reader{fileSet: s, file: path, lines: map[string]int{}, invalid: map[string]bool{}}
	s.files = append(s.files, r)
	return r
}

func (s *fileSet) main() *reader { return s.files[0] }

// reader is the state of reading one file.
type reader struct {
	*fileSet
	file string
	errs []lineError
	// lines holds the line of every setting, and invalid the settings that could not be read. The keys of both maps
	// come from [pathKey].
	lines   map[string]int
	invalid map[string]bool
}

type lineError struct {
	line int
	text string
}

func pathKey(path []string) string { return strings.Join(path, "\x00") }

func (r *reader) note(line int, path []string, format string, args ...any) {
	if len(r.errs) > maxErrors {
		return
	}
	text := fmt.Sprintf(format, args...)
	if len(path) > 0 {
		shown := make([]string, len(path))
		for i, part := range path {
			shown[i] = r.masked(part)
		}
		text = (&topology.SettingError{Path: shown, Problem: text}).Error()
	}
	r.errs = append(r.errs, lineError{line, text})
}

// masked returns the text to print for a value. It hides the content of variables, which may be secret.
func (r *reader) masked(value string) string { return cmp.Or(r.masks[value], value) }

// validate adds the errors from spec.Validate, except those caused by a setting that could not be read.
func (s *fileSet) validate(spec topology.Spec) {
	var joined interface{ Unwrap() []error }
	if !errors.As(spec.Validate(), &joined) {
		return
	}
	for _, err := range joined.Unwrap() {
		f, ok := errors.AsType[*topology.SettingError](err)
		if !ok {
			f = &topology.SettingError{Problem: err.Error()}
		}
		r := s.main()
		if len(f.Path) >= 2 {
			r = s.definition(f.Path[0], f.Path[1]).reader
		}
		if line, reported := r.locate(f.Path); !reported && len(r.errs) <= maxErrors {
			problem := f.Problem
			for value, mask := range r.masks {
				for _, verb := range []string{"%q", "%.120q"} {
					problem = strings.ReplaceAll(problem, fmt.Sprintf(verb, value), fmt.Sprintf("%q", mask))
				}
			}
			r.note(line, f.Path, "%s", problem)
		}
	}
}

// locate returns the line of path, or of the nearest enclosing block if path is not in the file. It also reports
// whether path or an enclosing block already has an error.
func (r *reader) locate(path []string) (line int, invalid bool) {
	for n := range len(path) + 1 {
		key := pathKey(path[:n])
		line, invalid = cmp.Or(r.lines[key], line), invalid || r.invalid[key]
	}
	return line, invalid
}

func (s *fileSet) report() error {
	var all []error
	for _, r := range s.files {
		slices.SortStableFunc(r.errs, func(a, b lineError) int { return cmp.Compare(a.line, b.line) })
		for _, f := range r.errs {
			if len(all) == maxErrors {
				return errors.Join(append(all, fmt.Errorf("%s: there are more than these %d errors", r.file, maxErrors))...)
			}
			all = append(all, fmt.Errorf("%s:%d: %s", r.file, f.line, f.text))
		}
	}
	return errors.Join(all...)
}
