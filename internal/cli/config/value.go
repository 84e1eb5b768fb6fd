package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// value is one node of the file. A method that cannot read the node records an error and returns the zero value, so
// that parsing continues and finds the other errors too.
type value struct {
	*reader
	node *yaml.Node
	path []string
	line int
}

func (r *reader) value(n *yaml.Node, path []string, line int) value {
	if n.Alias != nil {
		n = n.Alias
	}
	r.lines[pathKey(path)] = line
	return value{r, n, path, line}
}

func (v value) below(name string) []string { return append(slices.Clip(v.path), name) }

// at returns the position of one of v's keys, for an error that involves several keys. If the key is not in the
// file, the position has v's own line.
func (v value) at(name string) value {
	path := v.below(name)
	return value{v.reader, v.node, path, cmp.Or(v.lines[pathKey(path)], v.line)}
}

// name returns the key of v.
func (v value) name() string { return v.path[len(v.path)-1] }

func (v value) errorf(format string, args ...any) {
	v.invalid[pathKey(v.path)] = true
	v.note(v.line, v.path, format, args...)
}

// keys maps each key of a block to the function that reads its value.
type keys map[string]func(value)

// fields reads a block with a fixed set of keys.
func (v value) fields(known keys, required ...string) {
	missing := slices.Clone(required)
	for _, entry := range v.entries() {
		name := entry.name()
		if read, ok := known[name]; ok {
			read(entry)
		} else if len(v.path) > 0 || !strings.HasPrefix(name, "x-") { // top-level x- keys are ignored, and can hold anchors
			name = entry.unknown("key", slices.Sorted(maps.Keys(known)))
			if meant := pathKey(v.below(name)); v.lines[meant] == 0 {
				v.invalid[meant] = true // do not also report the intended key as missing
			}
		}
		missing = slices.DeleteFunc(missing, func(key string) bool { return key == name })
	}
	for _, name := range missing {
		if v.node.Kind == yaml.MappingNode || isNull(v.node) {
			v.invalid[pathKey(v.below(name))] = true
			v.note(v.line, v.path, "%s is missing; add it", name)
		}
	}
}

// unknown reports v's key as unknown, and returns the known key that the user probably meant.
func (v value) unknown(what string, known []string) string {
	name, block := v.name(), v.path[:len(v.path)-1]
	// In {url:http://…} the value has become part of the key.
	if before, _, ok := strings.Cut(name, ":"); ok {
		v.note(v.line, block, "the key %.60q is not separated from its value; write one colon and a space after the key", before)
		return before
	}
	near, ok := Nearest(name, known)
	switch {
	case name == "token" && slices.Contains(known, "token_env"):
		v.note(v.line, block, "a token does not belong in the file; put it in a variable, and set token_env to the variable's name")
	case ok:
		v.note(v.line, block, "unknown %s %.60q; did you mean %q?", what, name, near)
	default:
		v.note(v.line, block, "unknown %s %.60q; check its indentation, or write one of %s", what, name, strings.Join(known, ", "))
	}
	return near
}

// entries returns a block's values in order, followed by the values merged with <<. A key without a value is an
// empty block.
func (v value) entries() []value {
	var entries []value
	v.collect(v.node, map[string]bool{}, &entries)
	return entries
}

func (v value) collect(block *yaml.Node, taken map[string]bool, entries *[]value) {
	if block.Alias != nil {
		block = block.Alias
	}
	if block.Kind != yaml.MappingNode {
		if strings.Contains(block.Value, noBreakSpace) {
			v.invalid[pathKey(v.path)] = true
			v.note(block.Line, nil, hasNoBreakSpace)
		} else if !isNull(block) {
			v.errorf("expected a block of \"key: value\" lines; check the indentation and the space after each colon")
		}
		return
	}
	var merged []*yaml.Node
	first := map[string]int{}
	for pair := range slices.Chunk(block.Content, 2) {
		key, child := pair[0], pair[1]
		switch name := key.Value; {
		case key.Kind != yaml.ScalarNode || strings.Contains(name, "${"):
			v.note(key.Line, v.path, "a key must be a plain name; variables, aliases and lists work only in values")
		case strings.Contains(name, noBreakSpace):
			v.note(key.Line, nil, hasNoBreakSpace)
		case first[name] != 0:
			v.note(key.Line, v.below(name), "is already set on line %d; remove one of the two", first[name])
		case name == "<<" && child.Kind == yaml.SequenceNode:
			merged = append(merged, child.Content...)
		case name == "<<":
			merged = append(merged, child)
		case !taken[name]:
			first[name], taken[name] = key.Line, true
			*entries = append(*entries, v.value(child, v.below(name), key.Line))
		}
	}
	for _, other := range merged {
		v.collect(other, taken, entries)
	}
}

// items returns the values of a list. They all have the list's path.
func (v value) items(example string) []value {
	if v.node.Kind != yaml.SequenceNode && !isNull(v.node) {
		v.errorf("expected a list; write one such as %s", example)
		return nil
	}
	var items []value
	for _, n := range v.node.Content {
		item := value{v.reader, n, v.path, n.Line}
		if n.Alias != nil {
			item.node = n.Alias
		}
		items = append(items, item)
	}
	return items
}
