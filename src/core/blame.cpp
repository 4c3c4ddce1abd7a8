#include "src/core/blame.hpp"

namespace madmux {

void blame_programs(Flaws& flaws, const cm::Programs& programs) {
  std::map<uint64_t, uint64_t> openers, owners;  // of the discarded contexts and IDs
  for (const Flaw& flaw : flaws) {
    if (flaw.table == Table::Context) openers[flaw.key] = flaw.subject;
    if (flaw.table == Table::Id) owners[flaw.key] = flaw.subject;
  }
  const auto of_context = [&](ClientId id) {
    if (const cm::Context* context = find_in(programs.contexts.all(), id)) return context->client();
    if (!openers.contains(id)) return kNoClient;
    const ClientId opener = openers.at(id);
    const cm::Context* program = programs.contexts.find(opener);
    return (program ? program->role == cm::Role::Program : openers.contains(opener)) ? opener : id;
  };
  for (Flaw& flaw : flaws) {
    switch (flaw.table) {
      case Table::Guest:
      case Table::Absence:
      case Table::KernelClaim: break;
      case Table::Context:
      case Table::CallLog:
      case Table::Elsewhere: flaw.client = of_context(flaw.key); break;
      case Table::Id: flaw.client = of_context(flaw.subject); break;
      default:
        const cm::Endpoint* end = programs.ids.find(flaw.subject);
        flaw.client = of_context(end ? end->owner : value_in(owners, flaw.subject));
    }
  }
}

}  // namespace madmux
