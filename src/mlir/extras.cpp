// What hopt needs of MLIR that its C API does not offer. extras.rs has the Rust side.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/CAPI/Support.h"
#include "mlir/CAPI/Utils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace {

// Hands the dumps to callbacks, where MLIR's own printer would write to standard error.
struct Dumper : PassManager::IRPrinterConfig {
  using IRPrinterConfig::IRPrinterConfig;

  bool (*isWanted)(bool isAfter, MlirStringRef pass, void *data);
  MlirStringCallback show;
  void *data;

  void dump(bool isAfter, Pass *pass, PrintCallbackFn print) {
    if (!isWanted(isAfter, wrap(pass->getArgument()), data))
      return;
    std::string text;
    llvm::raw_string_ostream out(text);
    print(out);
    show(wrap(StringRef(text)), data);
  }

  void printBeforeIfEnabled(Pass *pass, Operation *, PrintCallbackFn print) override {
    dump(false, pass, print);
  }

  void printAfterIfEnabled(Pass *pass, Operation *, PrintCallbackFn print) override {
    dump(true, pass, print);
  }
};

} // namespace

extern "C" {

void hoptPrintDialects(MlirContext context, MlirStringCallback write, void *data) {
  detail::CallbackOstream out(write, data);
  llvm::interleave(unwrap(context)->getAvailableDialects(), out, ",");
}

// The registry is private to MLIR, which can only print it, and only to standard output.
bool hoptListPasses() {
  printRegisteredPasses();
  llvm::outs().flush();
  bool hasFailed = llvm::outs().has_error();
  llvm::outs().clear_error();
  return !hasFailed;
}

size_t hoptPrintPasses(MlirPassManager manager, MlirStringCallback write, void *data) {
  detail::CallbackOstream out(write, data);
  unwrap(manager)->printAsTextualPipeline(out, /*pretty=*/true);
  return unwrap(manager)->size();
}

void hoptEnableDumps(MlirPassManager manager, bool isModuleScope, bool onlyOnChange,
                     MlirOpPrintingFlags flags, bool (*isWanted)(bool, MlirStringRef, void *),
                     MlirStringCallback show, void *data) {
  auto dumper = std::make_unique<Dumper>(isModuleScope, onlyOnChange, false, *unwrap(flags));
  dumper->isWanted = isWanted;
  dumper->show = show;
  dumper->data = data;
  unwrap(manager)->enableIRPrinting(std::move(dumper));
}

// Its data is null if the file left the resource out.
MlirStringRef hoptResourceBytes(MlirAttribute attribute) {
  AsmResourceBlob *blob =
      llvm::cast<DenseResourceElementsAttr>(unwrap(attribute)).getRawHandle().getBlob();
  return blob ? mlirStringRefCreate(blob->getData().data(), blob->getData().size())
              : mlirStringRefCreate(nullptr, 0);
}
}
