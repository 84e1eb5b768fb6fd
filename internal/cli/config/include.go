package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstopmq/backstop/topology"
)

const (
	maxPatterns = 100
	maxIncluded = 1000
)

// includer reads the files that the main file includes.
type includer struct {
	cfg *Config
	// mainKeys are the keys of the main file's top level.
	mainKeys keys
	// seen has the main file and the files that have been included. Each is read only once.
	seen []os.FileInfo
}

// include adds the upstreams and topics of the files that a pattern, or a list of patterns, matches.
func (c *Config) include(list value, mainKeys keys) {
	patterns := []value{list}
	if list.node.Kind != yaml.ScalarNode || isNull(list.node) {
		patterns = list.items("[teams/*.yaml]")
	}
	if len(patterns) > maxPatterns {
		list.errorf("there are %d patterns, and the limit is %d; use a wildcard, as in teams/*.yaml",
			len(patterns), maxPatterns)
		list.incomplete = true
		return
	}
	in := &includer{cfg: c, mainKeys: mainKeys}
	in.isNew(list.file)
	for _, pattern := range patterns {
		if !in.readPattern(pattern) {
			list.incomplete = true
		}
	}
}

// readPattern reports whether it could read all files that match.
func (in *includer) readPattern(v value) bool {
	pattern, ok := v.text()
	if !ok {
		return false
	}
	if !validPattern(pattern) {
		v.refuse(`is not a valid pattern; write one such as teams/*.yaml or teams/*/backstop.yaml, without **, { } or \`)
		return false
	}
	paths, err := v.inputs.match(filepath.Dir(v.file), pattern)
	if err != nil {
		v.refuse("cannot be included: %v; write a file or a pattern such as teams/*.yaml, relative to this file", err)
		return false
	}
	if len(paths) == 0 {
		in.cfg.unmatched = append(in.cfg.unmatched, Conflict{
			Detail: fmt.Sprintf("%s:%d: include: %.60q matches no file", v.file, v.line, v.node.Value),
			Remedy: "check the pattern and the files' endings, or remove it",
		})
	}
	for _, path := range paths {
		if !in.isNew(path) {
			continue
		}
		if len(v.files) > maxIncluded {
			v.refuse("brings the included files to more than %d; put several teams in one file", maxIncluded)
			return false
		}
		data, err := v.inputs.read(path, maxFileBytes)
		if err != nil {
			v.refuse("cannot be included: %v; check the file's permissions", err)
			return false
		}
		if v.bytes+len(data) > maxFileBytes {
			v.refuse("brings the files to more than %d MiB together, with %s; check the pattern", maxFileBytes>>20, path)
			return false
		}
		in.readFile(v.newReader(path), data)
	}
	return true
}

func (in *includer) isNew(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return true // reading it reports the error
	}
	if slices.ContainsFunc(in.seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
		return false
	}
	in.seen = append(in.seen, info)
	return true
}

func (in *includer) readFile(r *reader, data []byte) {
	node := r.document(data)
	if node == nil {
		r.incomplete = true
		return
	}
	var own topology.Spec
	root := r.value(node, nil, node.Line)
	known := specKeys(&own)
	for _, entry := range root.entries() {
		name := entry.name()
		switch {
		case known[name] != nil:
			known[name](entry)
		case in.mainKeys[name] != nil:
			entry.errorf("an included file can have only upstreams and topics; move this key to %s", r.main().file)
		case !strings.HasPrefix(name, "x-"):
			entry.unknown("key", slices.Sorted(maps.Keys(known)))
			r.incomplete = true
		}
	}

	spec := &in.cfg.Spec
	for _, u := range own.Upstreams {
		if r.definesFirst("upstreams", u.Name) {
			spec.Upstreams = append(spec.Upstreams, u)
		}
	}
	for _, t := range own.Topics {
		if r.definesFirst("topics", t.Name) {
			spec.Topics = append(spec.Topics, t)
		}
	}
}

// definesFirst reports whether r is the first file with a topic or an upstream. If not, it records an error.
func (r *reader) definesFirst(block, name string) bool {
	first := r.definition(block, name)
	if first.reader != r {
		r.note(r.lines[pathKey(first.path)], first.path, "is already defined at %s:%d; remove or rename one of the two",
			first.file, first.line)
	}
	return first.reader == r
}

// definition returns the position of a topic or an upstream in the first file that has it. If no file has it, the
// position is in the main file.
func (s *fileSet) definition(block, name string) value {
	path := []string{block, name}
	for _, r := range s.files {
		if line := r.lines[pathKey(path)]; line != 0 {
			return value{reader: r, path: path, line: line}
		}
	}
	return value{reader: s.main(), path: path, line: 1}
}
