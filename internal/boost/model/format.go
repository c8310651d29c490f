package model

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// The types here mirror XGBoost's JSON model.

type file struct {
	Learner struct {
		Attributes   map[string]string `json:"attributes"`
		FeatureNames []string          `json:"feature_names"`
		FeatureTypes []string          `json:"feature_types"`
		Booster      struct {
			Model struct {
				Cats  *encoder `json:"cats,omitempty"`
				Param struct {
					ParallelTrees int `json:"num_parallel_tree,string"`
					Trees         int `json:"num_trees,string"`
				} `json:"gbtree_model_param"`
				RoundStarts []int      `json:"iteration_indptr"`
				TreeOutputs []int      `json:"tree_info"`
				Trees       []fileTree `json:"trees"`
			} `json:"model"`
			Name string `json:"name"`
		} `json:"gradient_booster"`
		Param struct {
			BaseScore        string `json:"base_score"`
			BoostFromAverage int    `json:"boost_from_average,string"`
			Classes          int    `json:"num_class,string"`
			Features         int    `json:"num_feature,string"`
			Targets          int    `json:"num_target,string"`
		} `json:"learner_model_param"`
		Objective struct {
			Name    string            `json:"name"`
			Loss    map[string]string `json:"reg_loss_param,omitempty"`
			Softmax map[string]string `json:"softmax_multiclass_param,omitempty"`
			Poisson map[string]string `json:"poisson_regression_param,omitempty"`
			Tweedie map[string]string `json:"tweedie_regression_param,omitempty"`
		} `json:"objective"`
	} `json:"learner"`
	Version [3]int `json:"version"`
}

type fileTree struct {
	BaseWeights      floats  `json:"base_weights"`
	Categories       []int32 `json:"categories"`
	CategoryNodes    []int32 `json:"categories_nodes"`
	CategorySegments []int32 `json:"categories_segments"`
	CategorySizes    []int32 `json:"categories_sizes"`
	DefaultLeft      []int32 `json:"default_left"`
	ID               int     `json:"id"`
	Left             []int32 `json:"left_children"`
	LossChanges      floats  `json:"loss_changes"`
	Parents          []int32 `json:"parents"`
	Right            []int32 `json:"right_children"`
	Conditions       floats  `json:"split_conditions"`
	Features         []int32 `json:"split_indices"`
	SplitTypes       []int32 `json:"split_type"`
	Hessians         floats  `json:"sum_hessian"`
	Param            struct {
		Deleted  int `json:"num_deleted,string"`
		Features int `json:"num_feature,string"`
		Nodes    int `json:"num_nodes,string"`
		LeafSize int `json:"size_leaf_vector,string"`
	} `json:"tree_param"`
}

// An encoder lets XGBoost 3.1 and later match a data frame's categories by name rather than by code.
type encoder struct {
	Columns  []encoderColumn `json:"enc"`
	Segments []int           `json:"feature_segments"`
	Sorted   []int           `json:"sorted_idx"`
}

// An encoderColumn holds either strings, as Offsets into the bytes in Values, or integers of a Type.
type encoderColumn struct {
	Offsets []int   `json:"offsets,omitzero"`
	Type    int     `json:"type,omitzero"`
	Bytes   []int   `json:"utf8_bytes,omitzero"` // for XGBoost 3.5 and later, which warn without it
	Values  []int64 `json:"values"`
}

// Attributes for what XGBoost has no field for. The last five hold JSON.
const (
	formatAttribute     = "fedcomm_format"
	labelAttribute      = "fedcomm_label"
	exposureAttribute   = "fedcomm_exposure"
	eventAttribute      = "fedcomm_event"
	monotoneAttribute   = "fedcomm_monotone"
	classesAttribute    = "fedcomm_classes"
	categoriesAttribute = "fedcomm_categories"
	schemaAttribute     = "fedcomm_schema"
	privacyAttribute    = "fedcomm_privacy"

	formatVersion = "1"
	// A model with a schema has a format of its own, so that a release which would ignore the schema refuses it.
	formatWithSchema = "2"
	// So has a model with a log link, which may have a schema too.
	formatWithLogLink = "3"

	powerParameter = "tweedie_variance_power"
)

var objectiveNames = map[Objective]string{
	Binary:     "binary:logistic",
	Multiclass: "multi:softprob",
	Regression: "reg:squarederror",
	Poisson:    "count:poisson",
	Tweedie:    "reg:tweedie",
	Cox:        "survival:cox",
}

// floats always have an exponent: XGBoost takes "1" for an integer, and refuses one here.
type floats []float32

func (f floats) MarshalJSON() ([]byte, error) {
	out := []byte{'['}
	for i, v := range f {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendFloat(out, float64(v), 'E', -1, 32)
	}
	return append(out, ']'), nil
}

// Writable reports whether XGBoost reads a name back from a model file as it is.
func Writable(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' || r == '\u2028' || r == '\u2029' })
}

// marshal leaves <, > and & as they are, because XGBoost does not decode \u escapes.
func marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	e := json.NewEncoder(&out)
	e.SetEscapeHTML(false)
	err := e.Encode(v)
	return bytes.TrimSpace(out.Bytes()), err
}
