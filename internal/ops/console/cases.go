package console

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/api"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// shownCauses is the maximum number of causes on the causes page.
const shownCauses = 100

// filterOf parses the parameters of [input.Filter.Query], except keys. An empty parameter matches everything.
func filterOf(r *http.Request) (f input.Filter, err error) {
	q := r.URL.Query()
	f = input.Filter{
		Topic: strings.TrimSpace(q.Get("topic")), Group: strings.TrimSpace(q.Get("group")),
		Cause: q.Get("cause"), CauseContains: strings.TrimSpace(q.Get("cause_contains")),
		States: slices.DeleteFunc(q["state"], func(state string) bool { return state == "" }),
	}
	for _, text := range q["id"] {
		id, err := wholeNumber[int64]("id", text)
		if err != nil {
			return f, err
		}
		f.IDs = append(f.IDs, id)
	}
	if q.Has("ticked") && f.IDs == nil {
		return f, inputError("no case is selected; go back and select at least one")
	}
	var errs [3]error
	f.Since, errs[0] = timeField("start of the period", q.Get("since"))
	f.Until, errs[1] = timeField("end of the period", q.Get("until"))
	f.UntouchedSince, errs[2] = timeField("value of untouched_since", q.Get("untouched_since"))
	return f, errors.Join(errs[:]...)
}

// choices holds the values that the filter form suggests.
type choices struct {
	Topics, Groups, States []string
}

// filterForm fills in the suggestions of the filter form, and returns the filter that the request selects.
func (c *console) filterForm(r *http.Request, found *choices) (input.Filter, error) {
	groups, err := c.Admin.Pauses(r.Context(), "", "")
	found.States = input.StateNames()
	if err != nil {
		return input.Filter{}, err
	}
	for _, g := range groups {
		found.Topics, found.Groups = append(found.Topics, g.Topic), append(found.Groups, g.Group)
	}
	slices.Sort(found.Groups)
	found.Topics, found.Groups = slices.Compact(found.Topics), slices.Compact(found.Groups)
	return filterOf(r)
}

type causesPage struct {
	choices
	Causes []ops.Cause
	Cut    bool
}

func (c *console) causes(r *http.Request) (p causesPage, err error) {
	f, err := c.filterForm(r, &p.choices)
	if err != nil {
		return p, err
	}
	p.Causes, err = c.Admin.Causes(r.Context(), f, shownCauses+1)
	p.Causes, p.Cut = p.Causes[:min(len(p.Causes), shownCauses)], len(p.Causes) > shownCauses
	return p, err
}

type casesPage struct {
	choices
	ops.CasePage
	Count int
}

func (c *console) cases(r *http.Request) (p casesPage, err error) {
	f, err := c.filterForm(r, &p.choices)
	if err != nil {
		return p, err
	}
	after, err := wholeNumber[int64]("page", r.FormValue("after"))
	if err != nil {
		return p, err
	}
	p.CasePage, err = c.Admin.Cases(r.Context(), f, after, 0)
	p.Count = len(p.Cases)
	// If all matching cases fit on this page, there is no need for a second query to count them.
	if err == nil && (after != 0 || p.Next != 0) {
		p.Count, err = c.Admin.CountCases(r.Context(), f)
	}
	return p, err
}

func (c *console) oneCase(r *http.Request) (ops.CaseDetail, error) {
	id, err := wholeNumber[int64]("id", r.PathValue("id"))
	if err != nil {
		return ops.CaseDetail{}, err
	}
	return c.Admin.Case(r.Context(), id)
}

// body serves a case's payload as a binary download, whatever its content type is.
func (c *console) body(w http.ResponseWriter, r *http.Request) {
	detail, err := c.oneCase(r)
	if err != nil {
		status, why := api.Explain(c.Admin, err)
		c.fail(w, r, status, why)
		return
	}
	body, ok := detail.Bytes()
	if !ok {
		c.fail(w, r, http.StatusNotFound, "this case has no stored payload")
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="case-%d.bin"`, detail.ID))
	_, _ = w.Write(body) // fails only if the browser has disconnected
}

type keyPage struct {
	Key string
	ops.Timeline
}

func (c *console) key(r *http.Request) (p keyPage, err error) {
	if p.Key = r.FormValue("key"); p.Key == "" {
		return p, inputError("type a key into the search field")
	}
	p.Timeline, err = c.Admin.Timeline(r.Context(), r.FormValue("topic"), p.Key)
	// Spaces around a key were probably pasted by accident, so try again without them.
	if bare := strings.TrimSpace(p.Key); errors.Is(err, input.ErrNotFound) && bare != p.Key && bare != "" {
		p.Key = bare
		p.Timeline, err = c.Admin.Timeline(r.Context(), r.FormValue("topic"), p.Key)
	}
	return p, err
}
