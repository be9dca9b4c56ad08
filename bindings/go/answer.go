package thinkrelay

import (
	"encoding/json"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "thinkrelay/thinkrelayv1"
)

// Answer is a stream, collected.
type Answer struct {
	Choices     []Choice // at least one
	Usage       *pb.Usage
	RequestID   string
	Model       string
	Explanation json.RawMessage // if the request set Explain

	PromptTokenIDs []uint32      // if the request set ReturnTokenIds
	PromptLogprobs []*pb.Logprob // if it asked for them: one for each token but the first
}

// Choice is one of the model's messages.
type Choice struct {
	Reasoning    string
	Content      string
	ToolCalls    []ToolCall
	FinishReason pb.FinishReason
	StopString   string
	Logprobs     []*pb.Logprob
	TokenIDs     []uint32 // if the request set ReturnTokenIds
}

// ToolCall is a call that the model made.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // JSON text, as the model wrote it
	Complete  bool   // if not, it was cut or is not JSON, and should not be run
}

// Message returns the choice as history, so that the next turn's prompt has its reasoning and calls.
func (c Choice) Message() *pb.Message {
	message := &pb.Message{Role: pb.Role_ROLE_ASSISTANT, Reasoning: c.Reasoning, Content: c.Content}
	for _, call := range c.ToolCalls {
		past := &pb.ToolCall{Id: call.ID, Name: call.Name, ArgumentsJson: call.Arguments}
		message.ToolCalls = append(message.ToolCalls, past)
	}
	return message
}

type response interface {
	GetEvents() []*pb.Event
	GetUsage() *pb.Usage
	GetExplanationJson() string
}

type collector struct {
	events           [][]*pb.Event // by choice
	usage            *pb.Usage
	requestID, model string
	explanation      json.RawMessage
	promptTokenIDs   []uint32
	promptLogprobs   []*pb.Logprob
}

func (c *collector) add(r response) {
	for _, event := range r.GetEvents() {
		for len(c.events) <= int(event.Choice) {
			c.events = append(c.events, nil)
		}
		c.events[event.Choice] = append(c.events[event.Choice], event)
	}
	if chat, ok := r.(*pb.ChatResponse); ok {
		c.promptTokenIDs = append(c.promptTokenIDs, chat.PromptTokenIds...)
		c.promptLogprobs = append(c.promptLogprobs, chat.PromptLogprobs...)
	}
	if r.GetUsage() != nil {
		c.usage = r.GetUsage()
	}
	if r.GetExplanationJson() != "" {
		c.explanation = json.RawMessage(r.GetExplanationJson())
	}
}

// ended returns io.EOF only if the answer is complete.
func (c *collector) ended(err error) error {
	if err == io.EOF && c.usage != nil {
		return io.EOF
	}
	if err == io.EOF {
		err = status.Error(codes.Unavailable, "The stream ended before its answer was complete.")
	}
	return wrap(err, c.answer())
}

func (c *collector) answer() *Answer {
	answer := &Answer{Usage: c.usage, RequestID: c.requestID, Model: c.model, Explanation: c.explanation}
	answer.PromptTokenIDs, answer.PromptLogprobs = c.promptTokenIDs, c.promptLogprobs
	for _, events := range c.events {
		answer.Choices = append(answer.Choices, collectChoice(events))
	}
	if answer.Choices == nil {
		answer.Choices = []Choice{{}}
	}
	return answer
}

func collectChoice(events []*pb.Event) Choice {
	var choice Choice
	var reasoning, content strings.Builder
	arguments := map[int][]string{}
	complete := map[int]bool{}
	for _, event := range events {
		switch kind := event.Kind.(type) {
		case *pb.Event_Reasoning:
			reasoning.WriteString(kind.Reasoning)
		case *pb.Event_Content:
			content.WriteString(kind.Content)
		case *pb.Event_CallStart:
			choice.ToolCalls = append(choice.ToolCalls, ToolCall{ID: kind.CallStart.Id, Name: kind.CallStart.Name})
		case *pb.Event_CallArguments:
			index := int(kind.CallArguments.Index)
			arguments[index] = append(arguments[index], kind.CallArguments.Text)
		case *pb.Event_CallEnd:
			complete[int(kind.CallEnd.Index)] = true
		case *pb.Event_Logprob:
			choice.Logprobs = append(choice.Logprobs, kind.Logprob)
		case *pb.Event_Tokens:
			choice.TokenIDs = append(choice.TokenIDs, kind.Tokens.Ids...)
		case *pb.Event_Finish:
			choice.FinishReason, choice.StopString = kind.Finish.Reason, kind.Finish.StopString
		}
	}
	choice.Reasoning, choice.Content = reasoning.String(), content.String()
	for index := range choice.ToolCalls {
		call := &choice.ToolCalls[index]
		call.Arguments, call.Complete = strings.Join(arguments[index], ""), complete[index]
	}
	return choice
}
