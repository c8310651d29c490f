package training

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/cmd/fedcomm/internal/report"
	"github.com/fedcomm/fedcomm/internal/boost/aggregate"
	"github.com/fedcomm/fedcomm/internal/boost/crossval"
	"github.com/fedcomm/fedcomm/internal/boost/frame"
	"github.com/fedcomm/fedcomm/internal/boost/job"
)

// Search is the task of fedcomm cv.
type Search struct{ crossval.Plan }

func (Search) command() string { return "cv" }

func (s Search) flags() map[string]string {
	flags := map[string]string{"grid": strings.Join(s.Grid, " "), "group": s.Group, "folds": strconv.Itoa(s.Folds)}
	if s.LeaveSiteOut {
		flags["leave-site-out"], flags["folds"] = "true", ""
	}
	return flags
}

func (s Search) load(ctx context.Context, t Training) (*loaded, error) {
	if s.Group == "" {
		return load(ctx, t.Source, t.Params)
	}
	if frame.Find(slices.Concat(t.NonFeatures(), t.Categorical), s.Group) >= 0 {
		return nil, fmt.Errorf("--group names %q, which another flag uses; a group's column is no feature or label", s.Group)
	}
	t.Ignore, t.keep = append(slices.Clip(t.Ignore), s.Group), []string{s.Group}
	files, err := load(ctx, t.Source, t.Params)
	if err != nil {
		return nil, err
	}
	files.groups, err = crossval.HashGroups(files.train.Frame, s.Group, files.train.Kept[0])
	files.train.Kept = nil
	return files, err
}

func (s Search) run(ctx context.Context, t Training, agg *aggregate.Aggregator, files *loaded, o job.Options) (*job.Result, error) {
	o.Groups = files.groups
	return job.CrossValidate(ctx, agg, files.data, files.params, s.Plan, t.Model != "", o)
}

func (Search) summary(t Training, r *job.Result) string {
	search := r.Search
	var out strings.Builder
	say(&out, "Means over %d held-out folds of %d rows in all, the best first:\n\n%v", len(search.Folds), search.Best.Mean.Rows, report.Candidates(search))
	say(&out, "\n%v", report.Folds(search))
	if flags := report.Flags(search.Best); flags != "" {
		say(&out, "\nBest: %s\n", flags)
	}
	if t.Model != "" {
		say(&out, "\n%s", modelSummary(r))
	}
	return out.String()
}

func (Search) json(_ Training, r *job.Result) any { return r.Search }
