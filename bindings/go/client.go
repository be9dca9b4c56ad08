// Package thinkrelay is a client for a thinkrelay router's gRPC API.
//
// Requests and events are the generated types of package thinkrelayv1. This package adds the API key,
// streams that collect into an Answer, and errors that carry the router's code and field.
package thinkrelay

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	pb "thinkrelay/thinkrelayv1"
)

// A long prompt's ids pass gRPC's default limit of 4 MiB.
var largeResponses = grpc.MaxCallRecvMsgSize(256 << 20)

// Client calls one router, or several behind one connection. It is safe for concurrent use.
type Client struct {
	chat   pb.ChatServiceClient
	parser pb.ParserServiceClient
	apiKey string
}

// Option configures a Client.
type Option func(*Client)

// WithAPIKey sends the key with every call.
func WithAPIKey(key string) Option {
	return func(c *Client) { c.apiKey = key }
}

// New returns a Client on conn, which stays the caller's to configure and close.
func New(conn grpc.ClientConnInterface, options ...Option) *Client {
	c := &Client{chat: pb.NewChatServiceClient(conn), parser: pb.NewParserServiceClient(conn)}
	for _, option := range options {
		option(c)
	}
	return c
}

// Chat returns the whole answer. Ending ctx frees the engines.
func (c *Client) Chat(ctx context.Context, request *pb.ChatRequest) (*Answer, error) {
	whole := &pb.ChatRequest{Whole: true}
	proto.Merge(whole, request)
	stream, err := c.Stream(ctx, whole)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return stream.Answer()
}

// Stream starts an answer. Read it to its end, close it, or end ctx.
func (c *Client) Stream(ctx context.Context, request *pb.ChatRequest) (*Stream, error) {
	ctx, cancel := context.WithCancel(c.authorized(ctx))
	call, err := c.chat.Chat(ctx, request, largeResponses)
	if err != nil {
		cancel()
		return nil, wrap(err, nil)
	}
	return &Stream{call: call, cancel: cancel}, nil
}

// Prepare renders a request for a program that dials engines itself. NewParser reads their output.
func (c *Client) Prepare(ctx context.Context, request *pb.ChatRequest) (*pb.PrepareResponse, error) {
	prepared, err := c.parser.Prepare(c.authorized(ctx), &pb.PrepareRequest{Request: request}, largeResponses)
	if err != nil {
		return nil, wrap(err, nil)
	}
	return prepared, nil
}

func (c *Client) authorized(ctx context.Context) context.Context {
	if c.apiKey == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.apiKey)
}

// System returns a system message.
func System(text string) *pb.Message {
	return &pb.Message{Role: pb.Role_ROLE_SYSTEM, Content: text}
}

// User returns a user message.
func User(text string) *pb.Message {
	return &pb.Message{Role: pb.Role_ROLE_USER, Content: text}
}

// WithImages adds PNG, JPEG, WebP or GIF files to the end of a user's message or a tool's result, and returns it.
func WithImages(message *pb.Message, files ...[]byte) *pb.Message {
	for _, file := range files {
		message.Parts = append(message.Parts, &pb.Part{Kind: &pb.Part_Image{Image: file}})
	}
	return message
}

// ToolResult returns the message that answers a call.
func ToolResult(callID, text string) *pb.Message {
	return &pb.Message{Role: pb.Role_ROLE_TOOL, ToolCallId: callID, Content: text}
}
