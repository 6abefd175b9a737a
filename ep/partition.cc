#include "ep/partition.h"

#include <utility>

namespace oea::ep {
namespace {

// Chains stay short, since a group keeps all its inner tensors until it ends.
bool joins_source(const std::vector<Vertex>& graph, const Vertex& vertex) {
  const auto follows = [&](const Vertex& reader, Vertex::Role role) {
    return reader.source != Vertex::kNone && graph[reader.source].role == role;
  };
  const auto is_epilogue = [&](const Vertex& reader) { return follows(reader, Vertex::product) && reader.sole_reader; };
  switch (vertex.role) {
    case Vertex::quantize:
      return follows(vertex, Vertex::normalize);
    case Vertex::product:
      return follows(vertex, Vertex::quantize) ||
             (follows(vertex, Vertex::elementwise) && !is_epilogue(graph[vertex.source]));
    case Vertex::elementwise:
      return is_epilogue(vertex) || follows(vertex, Vertex::normalize) ||
             (follows(vertex, Vertex::elementwise) && follows(graph[vertex.source], Vertex::normalize));
    default:
      return false;
  }
}

// Sorts the graph topologically with each chain as a unit. When no whole chain can go next, joining them all would
// make a cycle, and the part of one chain that can already run becomes a group of its own.
class Scheduler {
 public:
  explicit Scheduler(const std::vector<Vertex>& graph) : graph_(graph), states_(graph.size()), chains_(graph.size()) {
    for (int vertex = 0; vertex < size(); ++vertex) {
      int head = vertex;
      while (joins_source(graph, graph[head])) head = graph[head].source;
      states_[vertex].chain = head;
      states_[vertex].awaited_inputs = static_cast<int>(graph[vertex].producers.size());
      ++chains_[head].blocked_members;
      for (int producer : graph[vertex].producers) states_[producer].readers.push_back(vertex);
    }
  }

  std::vector<std::vector<int>> groups() && {
    for (int vertex = 0; vertex < size(); ++vertex) {
      if (graph_[vertex].producers.empty()) unblock(vertex);
    }
    while (!whole_.empty() || !started_.empty()) {
      std::vector<int>& candidates = whole_.empty() ? started_ : whole_;
      const int chain = candidates.back();
      candidates.pop_back();
      emit(chain);
    }
    return std::move(groups_);
  }

 private:
  struct State {
    int chain = 0;
    int awaited_inputs = 0;
    std::vector<int> readers;
  };
  struct Chain {
    int blocked_members = 0;
    std::vector<int> runnable;  // not yet in a group
  };

  int size() const { return static_cast<int>(graph_.size()); }

  // Members of a chain see a result at once. Other readers see it when its group has been emitted.
  void deliver(int vertex, bool inside_chain) {
    for (int reader : states_[vertex].readers) {
      const bool same_chain = states_[reader].chain == states_[vertex].chain;
      if (same_chain == inside_chain && --states_[reader].awaited_inputs == 0) pending_.push_back(reader);
    }
  }

  void unblock(int vertex) {
    pending_.push_back(vertex);
    settle();
  }

  void settle() {
    while (!pending_.empty()) {
      const int vertex = pending_.back(), head = states_[vertex].chain;
      pending_.pop_back();
      chains_[head].runnable.push_back(vertex);
      (--chains_[head].blocked_members == 0 ? whole_ : started_).push_back(head);
      deliver(vertex, true);
    }
  }

  void emit(int chain) {
    std::vector<int> members = std::exchange(chains_[chain].runnable, {});
    for (int member : members) deliver(member, false);
    if (!members.empty() && graph_[chain].role != Vertex::foreign) groups_.push_back(std::move(members));
    settle();
  }

  const std::vector<Vertex>& graph_;
  std::vector<State> states_;
  std::vector<Chain> chains_;         // by their first vertex
  std::vector<int> pending_;          // vertices whose inputs have all arrived
  std::vector<int> whole_, started_;  // chains of which all, or some, remaining members can run
  std::vector<std::vector<int>> groups_;
};

}  // namespace

std::vector<std::vector<int>> partition(const std::vector<Vertex>& graph) { return Scheduler(graph).groups(); }

}  // namespace oea::ep
